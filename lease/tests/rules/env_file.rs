use proptest::prelude::*;
use tenure_lease::settings::env_file::parse;

use crate::fixture::seeded;

fn value_of_a(text: &str) -> String {
    parse(text).unwrap()["A"].expose().to_owned()
}

#[test]
fn a_value_is_the_same_however_it_is_saved_or_quoted() {
    for text in [
        "A=p$w#d=1",
        "\u{feff}A=p$w#d=1\r\nB=2\r\n",
        "B=2\rA=p$w#d=1\r",
        "# A=1\n\n  export\tA = p$w#d=1  # the password\n",
        "A=old\n\u{feff}A='p$w#d=1' # new",
        "A=\u{a0}\"p\\$w#d=1\"\n",
    ] {
        assert_eq!(value_of_a(text), "p$w#d=1", "{text:?}");
    }
}

#[test]
fn quotes_keep_lines_and_spaces_and_only_double_ones_have_escapes() {
    for (text, value) in [
        ("A=\nB='x'", ""),
        ("A= # none", ""),
        ("A=#fff", "#fff"),
        ("A=it's", "it's"),
        ("A=' one\r\ntwo # \\n'", " one\ntwo # \\n"),
        (r#"A="one\n\"two\" \\ \d""#, "one\n\"two\" \\ \\d"),
    ] {
        assert_eq!(value_of_a(text), value);
    }
}

#[test]
fn a_mistake_is_named_by_its_line_and_not_quoted() {
    for (line, problem) in [
        ("hunter22", "not NAME=value"),
        ("A: hunter22", "not NAME=value"),
        ("set A=hunter22", "a name has only"),
        ("=hunter22", "a name has only"),
        ("A=\"hunter22", "never closed"),
        ("A='hunter'22", "after the closing quote"),
        ("A=“hunter22”", "curly quote"),
        ("A=hunter\x0022", "NUL"),
        ("TENURE_TOKEN=1", "set by Tenure"),
    ] {
        let error = parse(&format!("B='\r\n'\r\n{line}\r\nC=1")).unwrap_err().to_string();
        assert!(error.starts_with("line 3: ") && error.contains(problem) && !error.contains("hunter"), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_value_survives_double_quotes_and_no_text_panics(value in "[a=#$ \t\r\n'\"\\\\é]{0,20}") {
        let escaped = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\r', "\\r");
        prop_assert_eq!(value_of_a(&format!("A=\"{escaped}\"\nB=1")), &*value);
        if let Err(error) = parse(&value) {
            prop_assert!(error.line <= value.len());
        }
    }
}
