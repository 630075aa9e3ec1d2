//! Each misuse of the attribute gives one error, at the user's own tokens, that states the fix.
//! `TRYBUILD=overwrite cargo test --test ui` rewrites the expected output.

#[test]
fn each_misuse_gives_one_clear_error() {
    trybuild::TestCases::new().compile_fail("*/*.rs");
}
