//! The plans file, as people type and save it.

use ratelimit_runtime::{Plans, Quota};

const CLEAN: &str = r#"version = 7

[free]
requests = ["10/second", "1000/month"]
exports = "2 concurrent"

["Pro é"]
requests = ["500/second", "unlimited/month"]
"#;

fn clean() -> Plans {
    CLEAN.parse().unwrap()
}

#[test]
fn a_file_gives_each_limit_its_quotas() {
    let plans = clean();
    assert_eq!(plans.version(), 7);
    assert_eq!(
        Vec::from_iter(plans.limits()),
        [
            ("Pro é", "requests"),
            ("free", "exports"),
            ("free", "requests")
        ]
    );
    assert_eq!(
        plans.quotas("Pro é", "requests"),
        [Quota::per_second(500), Quota::per_month(0).uncapped()]
    );
    assert_eq!(
        plans.quotas("free", "exports")[0].to_string(),
        "2 concurrent"
    );
    assert_eq!(plans.quotas("Pro é", "exports"), []);
}

#[test]
fn spelling_and_order_make_no_difference() {
    let typed = "# Prices\nversion = '7'\n['Pro é']\n\trequests = [\n  'Unlimited per month', # counted\n  \
                 '500 rps',\n]\n[ free ]\nexports=['2 Concurrent requests']\n\
                 requests = ['1,000 requests a month', ' 10 / sec ']";
    assert_eq!(typed.parse(), Ok(clean()));
    assert_ne!(CLEAN.replace("1000", "1001").parse(), Ok(clean()));
}

#[test]
fn every_way_to_save_it_gives_the_same_plans() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        Vec::from_iter(
            format!("\u{feff}{CLEAN}")
                .replace('\n', "\r\n")
                .encode_utf16()
                .flat_map(bytes),
        )
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    for bytes in [
        format!("\u{feff}{CLEAN}").into_bytes(),
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', "\r").into_bytes(),
        CLEAN.replace('\n', " \t\n\n").into_bytes(),
        CLEAN.trim_end().into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        std::fs::write(&file, &bytes).unwrap();
        assert_eq!(Plans::read(&file), Ok(clean()), "{bytes:?}");
    }
    assert_eq!(format!("\u{feff}{CLEAN}").parse(), Ok(clean()));

    std::fs::write(&file, b"version = 1\n['caf\xe9']\na = '1/s'").unwrap();
    let error = Plans::read(&file).unwrap_err();
    assert!(
        error.line() == Some(2) && error.to_string().contains("UTF-8"),
        "{error}"
    );
}

#[test]
fn a_mistake_comes_with_its_line_and_its_fix() {
    for (line, text, fix) in [
        (4, "b = 100", r#"as in requests = "100/day""#),
        (4, "b = 100/day", r#"as in requests = "100/day""#),
        (4, "b = “100/day”", "straight quotes"),
        (4, "b\u{a0}= '100/day'", "invisible character"),
        (4, "```", "Markdown"),
        (4, "b = '100'", r#"expected the form "100/day""#),
        (4, "b = '10/second; 100/day'", "write a list"),
        (4, "b = '1/month, zone Mars/Olympus'", "IANA"),
        (4, "b = 'unlimited/hour, token_bucket'", "needs a number"),
        (4, "b = []", r#"write "unlimited""#),
        (6, "b = [\n'1/day',\n'2/24h']", "this window twice"),
        (4, "b = ['1/s', 'unlimited']", "unlimited/month"),
        (4, "a = '2/s'", "keep one"),
        (4, "' a' = '2/s'", "keep one"),
        (4, "[free]", "keep one"),
        (4, "[pro plus]", r#"["Pro Plus"]"#),
        (4, "[pro]", "no limits"),
        (4, "[[pro]]", "single brackets"),
        (4, "api.v1 = '1/s'", "in quotes"),
        (4, "[plans.pro]\na = '1/s'", "not [plans.free]"),
        (4, "\"a\\u001b\" = '1/s'", "printable"),
        (4, "version = 2", "first line"),
    ] {
        for newline in ["\n", "\r\n"] {
            let file = format!("version = 1\n[free]\na = '1/s'\n{text}\n").replace('\n', newline);
            let error = file.parse::<Plans>().expect_err(text);
            assert!(
                error.line() == Some(line) && error.to_string().contains(fix),
                "{text}: {error}"
            );
        }
    }
    for (text, fix) in [
        ("", "put version = 1"),
        ("version = 1", "no plan"),
        ("version = 1.5", "whole number"),
        ("version = -1", "whole number"),
        ("version = 1\nrequests = '1/s'", "put [free]"),
    ] {
        let error = text.parse::<Plans>().unwrap_err().to_string();
        assert!(error.contains(fix), "{text}: {error}");
    }
}

#[test]
fn a_file_past_a_stated_size_is_refused() {
    let error = |text: String| text.parse::<Plans>().unwrap_err().to_string();
    assert!(error(format!("{CLEAN}#{}", " ".repeat(8 << 20))).contains("8 MiB"));
    let limits = String::from_iter((0..257).map(|at| format!("l{at} = '1/s'\n")));
    assert!(error(format!("version = 1\n[a]\n{limits}")).contains("256 limits"));
    assert!(error(format!("version = 1\n[{}]\na = '1/s'", "x".repeat(129))).contains("128 bytes"));
}
