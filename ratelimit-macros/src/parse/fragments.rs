//! `macro_rules!` fragments, which arrive in invisible groups.

use syn::Expr;
use syn::visit_mut::{self, VisitMut};

/// The compiler ignores an invisible group that a procedural macro has rebuilt, so `$limit * 2`
/// would turn `1 + 1` into 3. Without the groups, `syn` prints the parentheses that are needed.
pub fn dissolve(expr: &mut Expr) {
    struct Dissolve;
    impl VisitMut for Dissolve {
        fn visit_expr_mut(&mut self, expr: &mut Expr) {
            visit_mut::visit_expr_mut(self, expr);
            if let Expr::Group(group) = expr {
                *expr = std::mem::replace(&mut group.expr, Expr::PLACEHOLDER);
            }
        }
    }

    Dissolve.visit_expr_mut(expr);
}
