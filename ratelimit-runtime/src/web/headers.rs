//! The rate-limit headers of one response.

use std::cmp::Reverse;
use std::str;

use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::policy::{Policy, PolicyName, whole_seconds};
use super::settings::with_settings;
use crate::{Claim, HeaderStyle, RateLimitError, Reason, Runtime};

/// What a check has to tell the client, kept as figures until there is a response to write to.
#[derive(Debug, Default)]
pub struct Headers {
    style: HeaderStyle,
    policies: SmallVec<[Policy; 2]>,
    retry_after: Option<u64>,
}

impl Headers {
    /// For a stack that was admitted. It leaves out shadow limits, which bind nobody, and
    /// those that an outage admitted uncounted, whose figures nobody knows.
    #[cfg(any(feature = "axum", feature = "actix", feature = "tower"))]
    pub fn admitted(stack: &[crate::Permit]) -> Self {
        let mut policies = SmallVec::new();
        let permits = stack.iter().flat_map(crate::Permit::all);
        for (at, permit) in permits.clone().enumerate() {
            let is_uncounted =
                permit.grant.decided_by == crate::DecidedBy::Outage && !permit.grant.counted;
            if permit.charge.enforced && !is_uncounted {
                let earlier = (permits.clone().take(at))
                    .filter(|permit| !permit.is_for_slots && !permit.charge.budget.shadow)
                    .map(|permit| permit.charge.budget.name);
                let name = PolicyName::new(permit.charge.budget.name, earlier);
                let status = permit.own_status();
                let reset = super::policy::reset(&status);
                policies.extend(Policy::new(name, status, Some(reset)));
            }
        }
        Self {
            style: style(stack.first().and_then(|permit| permit.runtime.as_ref())),
            policies,
            retry_after: None,
        }
    }

    /// For the limit that refused. `stack` is empty where only the error is at hand.
    pub fn refused(error: &RateLimitError, stack: &[Claim]) -> Self {
        let retry_after = error.retry_after().map(whole_seconds);
        let name = PolicyName::of_refusal(error, stack);
        // A block is no limit's doing.
        let status = (error.status()).filter(|status| status.reason() != Some(Reason::Block));
        // `Retry-After` may not be earlier than the reset, and a sliding window has room again
        // long before it is empty. A call that can never pass has no wait, and has read no budget.
        let policy = status.and_then(|status| Policy::new(name, status, retry_after));
        Self {
            style: style(stack.first().and_then(|claim| claim.runtime.as_ref())),
            policies: policy.into_iter().collect(),
            retry_after,
        }
    }

    pub(super) fn write_to(&self, fields: &mut impl Fields) {
        if let Some(seconds) = self.retry_after
            && !fields.has("retry-after")
        {
            fields.insert("retry-after", seconds);
        }
        if matches!(self.style, HeaderStyle::Standard | HeaderStyle::Both) {
            self.write_standard(fields);
        }
        if matches!(self.style, HeaderStyle::Legacy | HeaderStyle::Both) {
            self.write_legacy(fields);
        }
    }

    /// Both fields are lists, so a layer's items join those of the handler inside it.
    fn write_standard(&self, fields: &mut impl Fields) {
        if self.policies.is_empty() {
            return;
        }
        let (mut list, mut policies) = (Vec::with_capacity(128), self.policies.clone());
        if fields.has("ratelimit-policy") {
            let items = fields.lines("ratelimit-policy").flatten().copied();
            rename_repeats(&mut policies, items.collect());
        }
        for Policy { name, status, .. } in &policies {
            begin_item(&mut list, *name);
            write_parameter(&mut list, [b";q="], status.limit());
            // The length of a calendar period varies.
            if !status.is_calendar() {
                write_parameter(&mut list, [b";w="], whole_seconds(status.window()));
            }
        }
        fields.append("ratelimit-policy", &list);

        list.clear();
        for (policy, reset) in balances(&policies) {
            // Draft 12 spells these `a` and `w`, drafts 10 and 11 `r` and `t`. Each ignores the
            // parameters of the other.
            begin_item(&mut list, policy.name);
            write_parameter(&mut list, [b";a=", b";r="], policy.status.remaining());
            write_parameter(&mut list, [b";w=", b";t="], reset);
        }
        if !list.is_empty() {
            fields.append("ratelimit", &list);
        }
    }

    /// These hold a single limit: the one nearest to refusing, here or further in.
    fn write_legacy(&self, fields: &mut impl Fields) {
        let urgency =
            |&(policy, reset): &(&Policy, u64)| (policy.status.remaining(), Reverse(reset));
        let Some((Policy { status, .. }, reset)) = balances(&self.policies).min_by_key(urgency)
        else {
            return;
        };
        let written = fields.lines("x-ratelimit-remaining").next();
        let written = written.and_then(|value| str::from_utf8(value).ok()?.parse::<u64>().ok());
        if written.is_none_or(|remaining| status.remaining() < remaining) {
            fields.insert("x-ratelimit-limit", status.capacity());
            fields.insert("x-ratelimit-remaining", status.remaining());
            fields.insert("x-ratelimit-reset", reset);
        }
    }
}

/// Those whose remainder is known, each with its reset.
fn balances(policies: &[Policy]) -> impl Iterator<Item = (&Policy, u64)> {
    (policies.iter()).filter_map(|policy| Some((policy, policy.reset?)))
}

/// A name must be unique within the field, which has these items from further in.
fn rename_repeats(policies: &mut [Policy], mut items: Vec<u8>) {
    for policy in policies {
        loop {
            let mut item = Vec::new();
            policy.name.write_quoted(&mut item);
            item.push(b';');
            if !items.windows(item.len()).any(|other| other == item) {
                items.extend(item);
                break;
            }
            policy.name = policy.name.next();
        }
    }
}

fn style(bound: Option<&Runtime>) -> HeaderStyle {
    with_settings(bound, |settings| settings.header_style)
}

fn begin_item(list: &mut Vec<u8>, name: PolicyName) {
    if !list.is_empty() {
        list.extend_from_slice(b", ");
    }
    name.write_quoted(list);
}

#[inline]
fn write_parameter<const N: usize>(list: &mut Vec<u8>, spellings: [&[u8; 3]; N], value: u64) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(value).as_bytes();
    for key in spellings {
        list.extend_from_slice(key);
        list.extend_from_slice(digits);
    }
}

/// A header map. actix-web has its own, on an older `http`. Names are in lower case.
pub(super) trait Fields {
    /// The lines of that name, in the order of their arrival.
    fn lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]>;
    fn insert(&mut self, name: &'static str, number: u64);
    /// `value` is printable ASCII.
    fn append(&mut self, name: &'static str, value: &[u8]);

    fn has(&self, name: &str) -> bool {
        self.lines(name).next().is_some()
    }
}

impl Fields for HeaderMap {
    fn lines(&self, name: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }

    fn insert(&mut self, name: &'static str, number: u64) {
        self.insert(HeaderName::from_static(name), number.into());
    }

    #[inline]
    fn append(&mut self, name: &'static str, value: &[u8]) {
        if let Ok(value) = HeaderValue::from_bytes(value) {
            self.append(HeaderName::from_static(name), value);
        }
    }
}
