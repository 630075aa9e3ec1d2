//! The names of limits that are in no code here: those of other processes, and of the plans.

use foldhash::HashSet;
use once_cell::sync::Lazy;
use parking_lot::Mutex;

const MAX_NAMES: usize = 65_536;

/// A budget's name is `'static`, so each is kept for good.
pub(crate) fn intern(name: &str) -> &'static str {
    static NAMES: Lazy<Mutex<HashSet<&'static str>>> = Lazy::new(Mutex::default);
    let mut names = NAMES.lock();
    match names.get(name) {
        Some(name) => name,
        None if names.len() >= MAX_NAMES => "",
        None => {
            let name = String::leak(name.to_owned());
            names.insert(name);
            name
        }
    }
}
