//! Each misuse of the attribute gives one error, at the user's own tokens, that states the fix.
//! `TRYBUILD=overwrite tests/run --test ui` rewrites the expected output.
//!
//! The cases see the runtime's default features, whatever this test was built with.

#[test]
fn each_misuse_gives_one_clear_error() {
    trybuild::TestCases::new().compile_fail("*/*.rs");
}
