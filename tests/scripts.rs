//! The `script` stage.

use crate::harness::*;

#[track_caller]
fn script(input: &str, source: &str) -> Transformed {
    transform(input, json!([{"type": "script", "source": source}]))
}

#[track_caller]
fn script_with_state(input: &str, source: &str) -> Transformed {
    transform(input, json!([{"type": "script", "source": source, "workers": null}]))
}

#[test]
fn a_script_changes_adds_and_removes_fields() {
    let source = r#"
        record.street = record.street?.strip(" “‘’”");
        record["zip code"] = record.zip.digits().pad_start(5, "0");
        if record.street == () { record.homeless = true; }
        record.remove("zip");
        record.env = `${ENV}/${record.keys().len()}`;"#;
    let result = script("street,zip\n“‘ 12 Mill Lane ’”,4-2\n,90210\n", source);
    assert_eq!(
        result.records,
        json!([{"street": "12 Mill Lane", "zip code": "00042", "env": "DEV/2"}, {"street": null, "zip code": "90210", "homeless": true, "env": "DEV/3"}])
    );
}

#[test]
fn trim_and_replace_work_as_statements_and_as_values() {
    let result = script(
        "a,b\n x-y , z \n",
        r#"record.c = record.a.trim().replace("-", "+"); record.b.trim(); let s = "q"; s.replace('q', 'r'); record.d = s;"#,
    );
    assert_eq!(result.records, json!([{"a": " x-y ", "b": "z", "c": "x+y", "d": "r"}]));
}

#[test]
fn typed_values_keep_their_types_and_digits() {
    let convert = json!({"type": "type_converter", "fields": {"price": "decimal(6,2)", "at": "datetime"}});
    let source = r#"record.price *= 3; record.year = record.at.year; record.same = record.at; record.old = record.at < "2025-01-01".convert("date");"#;
    let result = transform(
        "price,at\n0.10,2024-01-31T09:05\n",
        json!([convert, {"type": "script", "source": source}]),
    );
    assert_eq!(
        result.records,
        exact(
            r#"[{"price": 0.30, "at": "2024-01-31 09:05:00", "year": 2024, "same": "2024-01-31 09:05:00", "old": true}]"#
        )
    );
}

#[test]
fn a_failed_script_changes_nothing_and_its_neighbours_go_on() {
    let result = script(
        "n\na\nb\nc\n",
        "record.seen = true;\nif record.n == \"a\" { throw \"no a\" }\nif record.n == \"b\" { throw `bad ${record.n}` }",
    );
    assert_eq!(result.records, json!([{"n": "c", "seen": true}]));
    assert_eq!(result.causes(), ["2: no a (script line 2)", "3: the script threw an error (script line 3)"]);
    assert_eq!(
        (&result.rejects[1]["detail"], &result.rejects[1]["record"]),
        (&json!("bad b"), &json!({"n": "b"}))
    );
}

#[test]
fn a_field_that_the_script_may_set_exists_even_where_it_did_not_run() {
    let repair =
        json!({"type": "script", "when": "${record:value('/id') == 2}", "source": "record.fixed = true;"});
    let result = transform(
        "id\n1\n2\n",
        json!([repair, {"type": "field_mapper", "fields": {"id": "id", "was_fixed": "fixed"}}]),
    );
    assert_eq!(result.records, json!([{"id": "1"}, {"id": "2", "was_fixed": true}]));
}

#[test]
fn a_script_cannot_run_or_grow_without_end() {
    for (source, cause) in [
        ("loop {}", "max_operations"),
        ("let s = \"xxxxxxxx\"; loop { s += s; }", "too large"),
        ("fn f(n) { f(n + 1) } f(0);", "nest too deeply"),
        ("sleep(1000);", "cannot sleep"),
    ] {
        let causes =
            transform("a\nb\n", json!([{"type": "script", "source": source, "max_operations": 5000}]))
                .causes();
        assert!(causes[0].contains(cause), "{causes:?}");
    }
}

#[test]
fn a_script_cannot_load_other_code() {
    for source in ["import \"other\" as other;", "eval(\"1\");"] {
        let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "script", "source": source}, {"type": "trash"}]);
        Sandbox::new()
            .write("other.rhai", "")
            .pipeline(json!({"stages": stages}))
            .run(&[])
            .exits(2, &["does not compile"]);
    }
}

#[test]
fn a_call_whose_value_is_used_changes_nothing_else() {
    let source = r#"
        record.short = if true { record.name.truncate(3) } else { () };
        record.label = `${record.name.truncate(2)}!`;
        fn phone_of(r) { r.remove("tel") }
        record.same = phone_of(record) == record.tel;
        record.phone = if true { record.remove("tel") };
        record.phone = record.phone.remove("-");
        switch 1 { 1 => { record.pad.trim(); } }"#;
    assert_eq!(
        script("name,tel,pad\nAlex,5-5, x \n", source).records,
        json!([{"name": "Alex", "pad": "x", "short": "Ale", "label": "Al!", "same": true, "phone": "55"}])
    );
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "script", "source": "record.a = record.a.make_upper();"}, {"type": "trash"}]);
    Sandbox::new().pipeline(json!({"stages": stages})).run(&[]).exits(2, &["returns nothing"]);
}

#[test]
fn a_script_drops_records_or_emits_several() {
    let source = r#"
        if record.v == "skip" { drop(); return; }
        if record.v == "map" { emit(#{only: record.attribute("filename")}); return; }
        for part in record.v.split("+") { record.v = part; record.set_attribute("part", part); emit(record); }
        if record.v == "bad" { throw "late"; }"#;
    let stamp = json!({"type": "expression_evaluator", "set": {"seen": "${record:attribute('part')}"}});
    let result =
        transform("v\na+b\nskip\nc+bad\nmap\n", json!([{"type": "script", "source": source}, stamp]));
    assert_eq!(
        (result.records, result.rejects.len()),
        (json!([{"v": "a", "seen": "a"}, {"v": "b", "seen": "b"}, {"only": "in.csv", "seen": null}]), 1)
    );
}

#[test]
fn state_lasts_from_record_to_record_and_a_failure_undoes_its_changes() {
    let source = r#"state[record.k] = (state[record.k] ?? 0) + 1; if record.bad != () { throw "no" } record.nth = state[record.k];"#;
    let result =
        transform("k,bad\na,\na,y\nb,\na,\n", json!([{"type": "script", "source": source, "workers": 1}]));
    assert_eq!(
        result.records.as_array().unwrap().iter().map(|record| &record["nth"]).collect::<Vec<_>>(),
        [1, 1, 2]
    );
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "script", "source": source, "workers": 2}, {"type": "trash"}]);
    Sandbox::new().pipeline(json!({"stages": stages})).run(&[]).exits(2, &["cannot have several workers"]);
}

#[test]
fn a_script_reads_parameters() {
    let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "script", "source": "record.v = params.RATE * 2;"}, {"type": "file_destination", "path": "-"}]);
    assert_eq!(
        Sandbox::new()
            .write("in.csv", "v\nx\n")
            .pipeline(json!({"parameters": {"RATE": 21}, "stages": stages}))
            .run(&[])
            .succeeds()
            .stdout,
        "v\n42\n"
    );
}

#[test]
fn nothing_of_one_record_reaches_the_next() {
    let source = r#"
        fn twice(n) { n * 2 }
        let n = record.n.parse_int();
        if n == 2 { let record = 0; exit(); }
        if n == 3 { loop {} }
        if n == 4 { [1].map(|x| { throw "inside"; }); }
        record.n = [n].map(|x| twice(x) + record.keys().len())[0];
        for step in 0..50 { n += step; }"#;
    let stage = json!({"type": "script", "source": source, "max_operations": 1000});
    let input: String = (1..=40).fold("n\n".into(), |text: String, n| format!("{text}{n}\n"));
    let expected = (1..=40).filter(|n| ![3, 4].contains(n));
    let expected = expected.map(|n| if n == 2 { json!({"n": "2"}) } else { json!({"n": n * 2 + 1}) });
    assert_eq!(transform(&input, json!([stage])).records, Json::from_iter(expected));
}

#[test]
fn a_field_or_a_key_may_be_named_tag() {
    let result = script_with_state(
        "tag\na\nb\n",
        r#"state.tag = (state.tag ?? "") + record.tag; record.tag = state.tag;"#,
    );
    assert_eq!(result.records, json!([{"tag": "a"}, {"tag": "ab"}]));
}

#[test]
fn state_is_kept_and_undone_where_only_a_break_uses_it() {
    let source = r#"
        record.n = loop { break { state.n = (state.n ?? 0) + 1; state.n } };
        if record.v == "b" { throw "no"; }"#;
    assert_eq!(
        script_with_state("v\na\nb\nc\n", source).records,
        json!([{"v": "a", "n": 1}, {"v": "c", "n": 2}])
    );
}

#[test]
fn arithmetic_on_text_is_exact_and_on_a_null_gives_null() {
    let source = r#"
        let total = 0;
        total += record.price;
        emit(#{
            product: record.price * record.qty, taxed: record.price * record.qty * 1.1, half: record.qty * 1 / 2,
            less: record.price - record.qty, next: record.qty + 1, with_fee: record.price * 2 + record.qty,
            negated: -record.price, is_big: record.qty > 2, total: total,
        });"#;
    let expected = r#"[
        {"half": 1.50, "is_big": true, "less": -1.90, "negated": -1.10, "next": 4, "product": 3.30, "taxed": 3.630,
         "total": 1.10, "with_fee": 5.20},
        {"half": 1, "is_big": false, "less": null, "negated": null, "next": 3, "product": null, "taxed": null,
         "total": null, "with_fee": null}]"#;
    assert_eq!(script("price,qty\n1.10,3\n,2\n", source).records, exact(expected));
    let result = script("n\n5\nfive\n", "record.n -= 1; record.n *= 2;");
    assert_eq!((result.records, result.rejects.len()), (json!([{"n": 8}]), 1));
}

#[test]
fn plus_joins_where_the_script_shows_that_text_is_meant() {
    let source = r#"
        let digits = "";
        for digit in 1..4 { if digit < 9 { digits += digit; } }
        record.joined = [digits, "0" + 7, record.a + record.a, record.a + "" + 1, record.word + 1, record.none + record.a];
        record.word -= "x";
        record.a += 1;"#;
    assert_eq!(
        script("a,word,none\n12,box,\n", source).records,
        json!([{"a": 13, "word": "bo", "none": null, "joined": ["123", "07", "1212", "121", "box1", "12"]}])
    );
}

#[test]
fn the_columns_that_emitted_maps_leave_out_are_not_written() {
    let unpivot = r#"for m in ["jan", "feb"] { emit(#{id: record.id, month: m, amt: record[m]}); }"#;
    for (source, input, expected) in [
        (unpivot, "id,jan,feb\n1,10,20\n", "id,amt,month\n1,10,jan\n1,20,feb\n"),
        (unpivot, "id,jan,feb\n", "id,amt,month\n"),
        ("record = #{id: record.id};", "id,jan\n1,10\n", "id\n1\n"),
        ("let row = #{}; row.n = record.jan; emit(row);", "id,jan\n1,10\n", "n\n10\n"),
        ("emit(record); emit(#{sum: 1});", "id,jan\n1,10\n", "id,jan,sum\n1,10,\n,,1\n"),
    ] {
        let stages = json!([{"type": "file_origin", "path": "in.csv"}, {"type": "script", "source": source}, {"type": "file_destination", "path": "out.csv"}]);
        let sandbox = Sandbox::new();
        sandbox.write("in.csv", input).pipeline(json!({"stages": stages})).run(&[]).succeeds();
        assert_eq!(sandbox.read("out.csv"), expected, "{source}");
    }
}
