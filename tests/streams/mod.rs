//! Input that does not end: webhooks, several unbounded origins at once, and standard input.

mod pipes;
mod unbounded;
mod webhooks;

use crate::harness::{database::Database, *};

const TOKEN: (&str, &str) = ("Authorization", "Bearer the-token");

fn webhook(settings: Json) -> Json {
    with(&json!({"type": "webhook_origin", "port": 0, "token": "the-token"}), settings)
}

fn to_folder() -> Json {
    json!({"type": "file_destination", "path": "out/", "format": "jsonl"})
}

/// A run that listens.
struct Listener {
    run: Running,
    port: u16,
}

impl Listener {
    /// Waits until the run listens at each of its `paths`.
    fn of(mut run: Running, paths: usize) -> Self {
        run.wait_for("listening at");
        wait_until("every origin listens", || run.log().matches("listening at").count() == paths);
        let log = run.log();
        let port = log.split("listening at http://127.0.0.1:").nth(1).unwrap().split('/').next().unwrap();
        Self { port: port.parse().unwrap(), run }
    }

    /// The answer's status, or 0 if there is none.
    fn send(&self, path: &str, headers: &[(&str, &str)], body: &str) -> u16 {
        http::send(self.port, &format!("POST {path}"), headers, body).map_or(0, |reply| reply.status)
    }

    #[track_caller]
    fn load(&self, path: &str, body: Json) {
        assert_eq!(self.send(path, &[TOKEN], &body.to_string()), 200, "{}", self.run.log());
    }

    #[track_caller]
    fn stop(mut self) {
        self.run.signal("TERM");
        assert_eq!(self.run.exit_status(), Some(0), "{}", self.run.log());
    }
}
