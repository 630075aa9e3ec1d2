//! Records a change, and waits until it is obeyed.

use super::Control;
use super::change::{Applied, Subject};
use super::error::ControlErrorKind::Full;
use super::error::Outcome;
use super::view::{Known, View};
use crate::admission::Admission;
use crate::model::time::Micros;
use crate::steering::record::{Effect, Record};
use crate::store::board::BoardRequest;

/// A live process syncs every second, and at once again after it has learnt of a change.
const PATIENCE: Micros = Micros::from_millis(3_000);
const POLL_INTERVAL: Micros = Micros::from_millis(50);

impl Control {
    /// Puts one record in force for its span and ends others, and waits until the live processes obey.
    pub(super) async fn commit(
        &self,
        admission: &Admission,
        set: Option<(Record, Micros)>,
        ended: Vec<Record>,
        quotas: &[Known],
        warnings: impl IntoIterator<Item = &'static str>,
    ) -> Outcome<Applied> {
        let (mut revision, mut subject) = (0, None);
        let ended = ended.into_iter().map(|record| (record, Micros::ZERO));
        for (mut record, span) in set.into_iter().chain(ended) {
            record.author = self.author.clone();
            if span.is_zero() {
                record.reason.clear();
            }
            revision = store(admission, &record, span).await?;
            subject = subject.or(record.subject.map(Subject));
        }
        let mut applied = await_obedience(admission, revision).await?;
        applied
            .limits
            .extend(quotas.iter().map(|known| known.name.clone()));
        applied.limits.dedup();
        applied.subject = subject;
        applied
            .warnings
            .extend(warnings.into_iter().map(str::to_owned));
        Ok(applied)
    }
}

pub(super) async fn await_obedience(admission: &Admission, revision: u64) -> Outcome<Applied> {
    admission.sync_soon();
    let deadline = admission.clock.now() + PATIENCE;
    loop {
        let view = View::read(admission, "pr").await?;
        let (obeying, lagging): (Vec<_>, Vec<_>) = view
            .processes()
            .partition(|&(.., obeyed)| obeyed >= revision);
        let now = admission.clock.now();
        if lagging.is_empty() || now >= deadline {
            return Ok(Applied {
                limits: Vec::new(),
                subject: None,
                warnings: Vec::new(),
                obeying: obeying.len(),
                lagging: lagging.into_iter().map(|(_, process, _)| process).collect(),
            });
        }
        admission.clock.sleep_until(now + POLL_INTERVAL).await;
    }
}

/// Returns the change's revision. Without room, the board looks for ended overrides a page at a time.
async fn store(admission: &Admission, record: &Record, span: Micros) -> Outcome<u64> {
    let mut next = Some(0);
    while let Some(sweep_from) = next {
        let request = BoardRequest::Change {
            identity: record.identity(),
            span,
            details: record.details(),
            sweep_from,
        };
        let reply = admission.store.ask_board(request).await?;
        if let Ok(revision @ 1..) = reply.parse() {
            return Ok(revision);
        }
        next = reply.strip_prefix("0 ").and_then(|rank| rank.parse().ok());
    }
    let message = match record.effect {
        Effect::Block => {
            "there are 10,000 blocks already, so end some; bans belong in your own database"
        }
        _ => {
            "there are 10,000 overrides already, so end some; a plan's numbers belong in a plans file"
        }
    };
    Err(Full.because(message))
}
