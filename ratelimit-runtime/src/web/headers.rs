//! The rate-limit headers of one response.

use std::cmp::Reverse;
use std::str;

use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;

use super::policy::{Balance, Policy, PolicyName, whole_seconds};
use super::settings::with_settings;
use crate::{Claim, HeaderStyle, RateLimitError, Reason, Runtime};

/// What a check has to tell the client, kept as figures until there is a response to write to.
#[derive(Debug)]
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
                let earlier = permits
                    .clone()
                    .take(at)
                    .filter(|permit| !permit.is_for_slots)
                    .map(|permit| &permit.charge.budget);
                let earlier = earlier
                    .filter(|budget| !budget.shadow)
                    .map(|budget| budget.name);
                let name = PolicyName::new(permit.charge.budget.name, earlier);
                policies.extend(Policy::new(name, permit.own_status()));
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
        let policy = status.and_then(|status| Policy::new(name, status));
        // `Retry-After` may not be earlier than the reset, and a sliding window has room again
        // long before it is empty. A call that can never pass has no wait, and has read no budget.
        let policy = policy.map(|policy| Policy {
            balance: (policy.balance.zip(retry_after))
                .map(|(balance, reset)| Balance { reset, ..balance }),
            ..policy
        });
        Self {
            style: style(stack.first().and_then(|claim| claim.runtime.as_ref())),
            policies: policy.into_iter().collect(),
            retry_after,
        }
    }

    pub(super) fn write_to(&self, fields: &mut impl Fields) {
        if let Some(seconds) = self.retry_after
            && fields.get("retry-after").is_none()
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
        if fields.get("ratelimit-policy").is_some() {
            rename_repeats(&mut policies, fields.joined("ratelimit-policy"));
        }
        for policy in &policies {
            begin_item(&mut list, policy.name);
            write_parameter(&mut list, [b";q="], policy.limit);
            if let Some(window) = policy.window {
                write_parameter(&mut list, [b";w="], window);
            }
        }
        fields.append("ratelimit-policy", &list);

        list.clear();
        for (policy, balance) in balances(&policies) {
            // Draft 12 spells these `a` and `w`, drafts 10 and 11 `r` and `t`. Each ignores the
            // parameters of the other.
            begin_item(&mut list, policy.name);
            write_parameter(&mut list, [b";a=", b";r="], balance.remaining);
            write_parameter(&mut list, [b";w=", b";t="], balance.reset);
        }
        if !list.is_empty() {
            fields.append("ratelimit", &list);
        }
    }

    /// These hold a single limit: the one nearest to refusing, here or further in.
    fn write_legacy(&self, fields: &mut impl Fields) {
        let urgency = |(_, balance): &(_, Balance)| (balance.remaining, Reverse(balance.reset));
        let Some((policy, balance)) = balances(&self.policies).min_by_key(urgency) else {
            return;
        };
        let written = fields.get("x-ratelimit-remaining");
        let written = written.and_then(|value| str::from_utf8(value).ok()?.parse::<u64>().ok());
        if written.is_none_or(|remaining| balance.remaining < remaining) {
            fields.insert("x-ratelimit-limit", policy.capacity);
            fields.insert("x-ratelimit-remaining", balance.remaining);
            fields.insert("x-ratelimit-reset", balance.reset);
        }
    }
}

fn balances(policies: &[Policy]) -> impl Iterator<Item = (&Policy, Balance)> {
    (policies.iter()).filter_map(|policy| Some((policy, policy.balance?)))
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
    fn get(&self, name: &'static str) -> Option<&[u8]>;
    /// All of its lines, one after another.
    fn joined(&self, name: &'static str) -> Vec<u8>;
    fn insert(&mut self, name: &'static str, number: u64);
    /// `value` is printable ASCII.
    fn append(&mut self, name: &'static str, value: &[u8]);
}

impl Fields for HeaderMap {
    fn get(&self, name: &'static str) -> Option<&[u8]> {
        self.get(name).map(HeaderValue::as_bytes)
    }

    fn joined(&self, name: &'static str) -> Vec<u8> {
        let lines = self.get_all(name).into_iter();
        lines.flat_map(HeaderValue::as_bytes).copied().collect()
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
