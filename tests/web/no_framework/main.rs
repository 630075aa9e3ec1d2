//! The `http` flag in a build with no web framework, which is the only build that can test it.
#![cfg(not(any(feature = "axum", feature = "actix")))]

#[test]
fn the_flag_names_the_features_that_it_needs() {
    trybuild::TestCases::new().compile_fail("tests/web/no_framework/handlers.rs");
}
