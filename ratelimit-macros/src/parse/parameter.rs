//! The variables that a function's arguments are bound to.

use syn::visit::Visit;
use syn::{Attribute, Ident, Pat, PatIdent};

/// A variable that holds an argument, or part of one.
pub struct Parameter {
    pub name: Ident,
    pub cfgs: Vec<Attribute>,
}

impl Parameter {
    pub(super) fn new(name: Ident, attributes: &[Attribute]) -> Self {
        let cfgs = attributes
            .iter()
            .filter(|attribute| attribute.path().is_ident("cfg"));
        Self {
            name,
            cfgs: cfgs.cloned().collect(),
        }
    }

    pub(super) fn bound_by(pattern: &Pat, attributes: &[Attribute]) -> Vec<Self> {
        struct Bindings(Vec<Ident>);
        impl Visit<'_> for Bindings {
            fn visit_pat_ident(&mut self, binding: &PatIdent) {
                self.0.push(binding.ident.clone());
                syn::visit::visit_pat_ident(self, binding);
            }
        }

        let mut bindings = Bindings(Vec::new());
        bindings.visit_pat(pattern);
        bindings
            .0
            .into_iter()
            .map(|name| Self::new(name, attributes))
            .collect()
    }
}
