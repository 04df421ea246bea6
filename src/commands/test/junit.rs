//! The results of test cases as JUnit XML, which CI servers read.

use std::fmt::Write;

use super::suite::SuiteResult;

/// XML cannot hold most control characters, even escaped.
fn escape(text: &str) -> String {
    let is_allowed = |character: char| {
        character == '\n' || !(character.is_control() || character > '\u{fffd}' && character < '\u{10000}')
    };
    quick_xml::escape::escape(text.replace(|character| !is_allowed(character), "\u{fffd}")).into_owned()
}

pub fn render(suites: &[SuiteResult]) -> String {
    let mut xml = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n");
    for SuiteResult { path, results } in suites {
        let (name, tests) = (escape(&path.to_string_lossy()), results.len());
        let failures = results.iter().filter(|result| !result.faults.is_empty()).count();
        _ = writeln!(xml, r#"  <testsuite name="{name}" tests="{tests}" failures="{failures}" errors="0">"#);
        for result in results {
            let case = escape(&result.case);
            let seconds = result.time.as_secs_f64();
            let faults = result.faults.join("\n");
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
