//! Standard input, whose writer may pause.

use std::{io::Write, process::Stdio};

use super::*;

#[test]
fn records_are_loaded_while_the_pipe_is_open_and_an_interrupted_run_goes_on_in_the_same_input() {
    for (format, pieces) in [
        ("csv", ["id,name\n1,a\n2,\"b", "\nb\"\n3,c\n", "4,d\n"]),
        ("jsonl", ["{\"id\":1}\n{\"id\":", "2}\n{\"id\":3}\n", "{\"id\":4}"]),
    ] {
        let sandbox = Sandbox::new();
        sandbox.pipeline(
            json!({"stages": [{"type": "file_origin", "path": "-", "format": format}, to_folder()]}),
        );
        let log = sandbox.path("log");
        let mut command = sandbox.command(&["run", "p.json"]);
        let child =
            command.stdin(Stdio::piped()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
        let mut run = Running { child, log };
        for (piece, count) in pieces.iter().zip([1, 3]) {
            run.child.stdin.as_ref().unwrap().write_all(piece.as_bytes()).unwrap();
            wait_until("the records are loaded", || sandbox.records("out").len() == count);
        }
        // To wait for a process closes its input, which would end that.
        let _open = run.child.stdin.take();
        run.signal("TERM");
        assert_ne!(run.exit_status(), Some(0));
        let pipe = |text: String| {
            let input = std::fs::File::open(sandbox.write("input", text).path("input")).unwrap();
            sandbox.run_command(sandbox.command(&["run", "p.json"]).stdin(input))
        };
        pipe(pieces.concat().replace('3', "7")).fails(&["this input begins otherwise", "--restart"]);
        pipe(pieces.concat()).succeeds();
        let ids = sandbox.records("out").into_iter().map(|record| record["id"].to_string().replace('"', ""));
        assert_eq!(ids.collect::<String>(), "1234");
    }
}
