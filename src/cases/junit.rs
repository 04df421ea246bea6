//! The results of test cases as JUnit XML, which CI servers read.

use std::fmt::Write;

use super::Suite;

/// XML cannot hold most control characters, even escaped.
fn escape(text: &str) -> String {
    let is_allowed = |character: char| {
        character == '\n' || !(character.is_control() || character > '\u{fffd}' && character < '\u{10000}')
    };
    quick_xml::escape::escape(text.replace(|character| !is_allowed(character), "\u{fffd}")).into_owned()
}

pub fn render(suites: &[Suite]) -> String {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    for Suite { path, verdicts } in suites {
        let (name, tests) = (escape(&path.to_string_lossy()), verdicts.len());
        let failures = verdicts.iter().filter(|verdict| !verdict.faults.is_empty()).count();
        _ = writeln!(xml, r#"  <testsuite name="{name}" tests="{tests}" failures="{failures}" errors="0">"#);
        for verdict in verdicts {
            let (case, seconds, faults) =
                (escape(&verdict.case), verdict.time.as_secs_f64(), verdict.faults.join("\n"));
            _ = write!(xml, r#"    <testcase classname="{name}" name="{case}" time="{seconds:.3}">"#);
            if let Some(first) = faults.lines().next() {
                _ = write!(xml, r#"<failure message="{}">{}</failure>"#, escape(first), escape(&faults));
            }
            xml += "</testcase>\n";
        }
        xml += "  </testsuite>\n";
    }
    xml + "</testsuites>\n"
}
