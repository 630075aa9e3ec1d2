//! The name of a limit that was given none.

use std::any::type_name;
use std::ptr;
use std::sync::OnceLock;

use super::function_path::function_path;

/// The names of one attribute. A `static` in a generic function is shared by its instantiations,
/// so this is a list with an entry for each: it only grows, and reading it takes no lock.
pub struct DefaultName {
    suffix: &'static str,
    first: OnceLock<Entry>,
}

struct Entry {
    closure: &'static str,
    name: String,
    next: Box<OnceLock<Entry>>,
}

impl DefaultName {
    /// `suffix` tells the limit from its equals in a stack.
    pub const fn new(suffix: &'static str) -> Self {
        Self {
            suffix,
            first: OnceLock::new(),
        }
    }

    /// The name for the function in which the closure was written. Of all that a macro can write,
    /// only a closure's type names `Self` without needing to know whether there is one.
    #[inline]
    pub fn of_function_around<F: FnOnce()>(&'static self, _: F) -> &'static str {
        let closure = type_name::<F>();
        match self.first.get() {
            Some(entry) if ptr::eq(entry.closure, closure) => &entry.name,
            _ => self.find_or_add(closure),
        }
    }

    fn find_or_add(&'static self, closure: &'static str) -> &'static str {
        let mut slot = &self.first;
        loop {
            let entry = slot.get_or_init(|| Entry {
                closure,
                name: function_path(closure) + self.suffix,
                next: Box::default(),
            });
            if entry.closure == closure {
                return &entry.name;
            }
            slot = &entry.next;
        }
    }
}
