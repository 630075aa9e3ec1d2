//! The terms that every other folder shares. Nothing here does I/O.

pub(crate) mod alert;
pub(crate) mod call;
pub(crate) mod config_error;
pub(crate) mod error;
pub(crate) mod failure;
pub(crate) mod key;
pub(crate) mod line;
pub(crate) mod on_outage;
pub(crate) mod operation;
pub(crate) mod per_process;
pub(crate) mod plans;
pub(crate) mod quota;
pub(crate) mod refusal;
pub(crate) mod report;
pub(crate) mod status;
pub(crate) mod subset;
pub(crate) mod thread;
pub(crate) mod time;
pub(crate) mod timer;

pub(crate) use per_process::random_id;
