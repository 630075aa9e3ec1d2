//! The quotas of every plan, and the pages of text in which a store holds them:
//!
//! ```text
//! PLAN \t LIMIT \t QUOTA [\t QUOTA …] \n
//! ```

#[cfg(feature = "plans")]
mod file;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use sha2::{Digest, Sha256};

#[cfg(feature = "plans")]
pub use self::file::ParsePlansError;
use super::key::id_of;
use super::quota::{Quota, Rule};

/// Calls wait behind the script that reads or writes a page.
#[cfg(feature = "plans")]
const PAGE_BYTES: usize = 128 * 1_024;
const MAX_PAGES: usize = 1_000;

/// The quotas that each plan gives each limit. With the `plans` feature it parses from TOML.
///
/// ```
/// # #[cfg(feature = "plans")] {
/// use ratelimit_runtime::Plans;
///
/// let plans: Plans = r#"
///     version = 7
///
///     [free]
///     requests = ["10/second", "1,000/month"]
///     exports = "2 concurrent"
/// "#.parse().unwrap();
///
/// assert_eq!(plans.version(), 7);
/// assert_eq!(plans.quotas("free", "requests").len(), 2);
/// # }
/// ```
///
/// Give it to [`Config::plans`](crate::Config::plans). The highest version that any process or
/// operator has brought is in force in the whole fleet. Clones are cheap.
#[derive(Clone)]
pub struct Plans(Arc<Contents>);

struct Contents {
    head: Head,
    /// In the order of their plans, then of their limits.
    entries: Vec<Entry>,
    by_id: HashMap<u64, usize>,
    pages: Vec<String>,
}

/// What one plan gives one limit.
pub(crate) struct Entry {
    pub plan: String,
    pub tag: PlanTag,
    pub limit: String,
    /// From the shortest window to the longest, and then any slots.
    pub quotas: Quotas,
}

pub(crate) type Quotas = Arc<[(Quota, Rule)]>;

/// Stands for a plan's name, and is the same in every process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PlanTag(pub u64);

/// Names one edition of the plans in a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Head {
    pub version: u64,
    pub digest: u64,
    pub pages: usize,
}

impl PlanTag {
    /// For a call that names no plan.
    pub const NONE: Self = Self(0);

    pub fn of(plan: &str) -> Self {
        Self(digest(plan))
    }
}

impl Plans {
    #[cfg(feature = "plans")]
    fn new(version: u64, quotas: BTreeMap<(String, String), Quotas>) -> Self {
        let entries = entries(quotas);
        let pages = paginate(&entries);
        Self::of(version, entries, pages)
    }

    fn of(version: u64, entries: Vec<Entry>, pages: Vec<String>) -> Self {
        let id = |one: &Entry| entry_id(id_of(one.plan.as_bytes()), id_of(one.limit.as_bytes()));
        Self(Arc::new(Contents {
            head: Head {
                version,
                digest: digest(&pages.concat()),
                pages: pages.len(),
            },
            by_id: entries.iter().map(id).zip(0..).collect(),
            entries,
            pages,
        }))
    }

    /// `None` unless the pages are the whole of that edition, and this release can read them. They
    /// are kept as they came, since another release may spell a quota differently.
    pub(crate) fn from_pages(head: Head, pages: Vec<String>) -> Option<Self> {
        let (mut quotas, mut parsed) = (BTreeMap::new(), HashMap::default());
        for line in pages.iter().flat_map(|page| page.lines()) {
            let (plan, rest) = line.split_once('\t')?;
            let (limit, list) = rest.split_once('\t')?;
            let one = |text| *(parsed.entry(text)).or_insert_with(|| Quota::of_plan(text).ok());
            let list = list.split('\t').map(one).collect::<Option<_>>()?;
            quotas.insert((plan.into(), limit.into()), list);
        }
        drop(parsed);
        Some(Self::of(head.version, entries(quotas), pages)).filter(|plans| plans.head() == head)
    }

    /// The `version` of its file.
    #[must_use]
    pub fn version(&self) -> u64 {
        self.0.head.version
    }

    /// Each plan with each of its limits, in the order of their names.
    pub fn limits(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.entries().iter()).map(|entry| (&*entry.plan, &*entry.limit))
    }

    /// What a plan gives a limit, the shortest window first. It is empty if the plan lacks the limit.
    #[must_use]
    pub fn quotas(&self, plan: &str, limit: &str) -> Vec<Quota> {
        let entry = self.of_plan(plan).iter().find(|one| one.limit == limit);
        let quotas = entry.into_iter().flat_map(|entry| &*entry.quotas);
        quotas.map(|&(quota, _)| quota).collect()
    }

    pub(crate) fn head(&self) -> Head {
        self.0.head
    }

    pub(crate) fn pages(&self) -> &[String] {
        &self.0.pages
    }

    #[inline]
    pub(crate) fn entries(&self) -> &[Entry] {
        &self.0.entries
    }

    pub(crate) fn of_plan(&self, plan: &str) -> &[Entry] {
        let rest = &self.entries()[self.entries().partition_point(|one| *one.plan < *plan)..];
        &rest[..rest.partition_point(|one| one.plan == plan)]
    }

    /// The place of an entry, by the ids of its plan's name and its limit's.
    #[inline]
    pub(crate) fn position(&self, plan_id: u64, name_id: u64) -> Option<usize> {
        self.0.by_id.get(&entry_id(plan_id, name_id)).copied()
    }
}

#[inline]
fn entry_id(plan_id: u64, name_id: u64) -> u64 {
    plan_id ^ name_id.rotate_left(1)
}

fn digest(text: &str) -> u64 {
    (Sha256::digest(text).first_chunk()).map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

fn entries(quotas: BTreeMap<(String, String), Quotas>) -> Vec<Entry> {
    let entry = |((plan, limit), quotas): ((String, String), Quotas)| Entry {
        tag: PlanTag::of(&plan),
        plan,
        limit,
        quotas,
    };
    quotas.into_iter().map(entry).collect()
}

#[cfg(feature = "plans")]
fn paginate(entries: &[Entry]) -> Vec<String> {
    let mut pages = Vec::<String>::new();
    for entry in entries {
        let quotas = entry.quotas.iter().map(|(quota, _)| quota.to_string());
        let quotas = Vec::from_iter(quotas).join("\t");
        let line = format!("{}\t{}\t{quotas}\n", entry.plan, entry.limit);
        match pages.last_mut() {
            Some(page) if page.len() < PAGE_BYTES => page.push_str(&line),
            _ => pages.push(line),
        }
    }
    pages
}

impl PartialEq for Plans {
    fn eq(&self, other: &Self) -> bool {
        self.head() == other.head()
    }
}

impl Eq for Plans {}

impl fmt::Debug for Plans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Plans").field("version", &self.version())).finish_non_exhaustive()
    }
}

impl Head {
    pub fn parse(text: &str) -> Option<Self> {
        let [version, digest, pages] = *Vec::from_iter(text.split(' ')).first_chunk()?;
        Some(Self {
            version: version.parse().ok()?,
            digest: u64::from_str_radix(digest, 16).ok()?,
            pages: (pages.parse().ok()).filter(|pages| (1..=MAX_PAGES).contains(pages))?,
        })
    }
}

impl fmt::Display for Head {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:016x} {}", self.version, self.digest, self.pages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_plans_open_however_their_quotas_are_spelt() {
        let page = "free\tapi\t1,000 per 60s\n";
        let head = Head::parse(&format!("1 {:x} 1", digest(page))).unwrap();
        let plans = Plans::from_pages(head, vec![page.into()]).unwrap();
        assert_eq!(plans.quotas("free", "api"), [Quota::per_minute(1_000)]);
        assert!(Plans::from_pages(head, vec![page.replace("60", "61")]).is_none());
    }
}
