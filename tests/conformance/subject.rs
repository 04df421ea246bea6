//! What the kit tests: an origin and a destination, with the input in place and a way to read the output back.

use std::{collections::BTreeMap, rc::Rc};

use crate::harness::{
    bucket::Bucket,
    database::Database,
    kafka::Topic,
    place::Place,
    service::{Reply, Service},
    *,
};

/// Each field's value as text.
pub type Record = BTreeMap<String, String>;

const FIELDS: [&str; 3] = ["id", "name", "ssn"];

/// The input of every subject that can be given one. Its names need quoting or escaping in most formats.
pub fn sample() -> Vec<Record> {
    let values =
        |id: usize| [id.to_string(), format!("Zoë, \"number\" {id}"), format!("901-22-{:04}", id * 37)];
    (1..=60).map(|id| record_of(values(id))).collect()
}

fn record_of(values: impl IntoIterator<Item = String>) -> Record {
    FIELDS.map(String::from).into_iter().zip(values).collect()
}

fn sorted(mut records: Vec<Record>) -> Vec<Record> {
    records.sort();
    records
}

fn records_below(sandbox: &Sandbox, folder: &str) -> Vec<Record> {
    let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let record = |json: &Json| {
        json.as_object().unwrap().iter().map(|(name, value)| (name.clone(), text(value))).collect()
    };
    sandbox.records(folder).iter().map(record).collect()
}

fn json_lines_in(folder: &str) -> Json {
    json!({"type": "file_destination", "path": folder, "format": "jsonl"})
}

/// Runs a pipeline of two stages that is not the one under test, with a state of its own.
fn copy(sandbox: &Sandbox, origin: &Json, destination: &Json) {
    let stages = [with(origin, json!({"name": "from"})), with(destination, json!({"name": "to"}))];
    let (file, state) = (format!("{}.json", unique_name()), tempfile::tempdir().unwrap());
    sandbox.write(&file, json!({"stages": stages}).to_string());
    sandbox.run_file(&file, &["--state", state.path().to_str().unwrap()]).succeeds();
}

fn json_lines(records: &[Record]) -> String {
    records.iter().map(|record| format!("{}\n", json!(record))).collect()
}

/// Writes records as JSON Lines, and returns an origin that reads them.
fn origin_of(sandbox: &Sandbox, records: &[Record]) -> Json {
    let path = format!("sample/{}.jsonl", unique_name());
    sandbox.write(&path, json_lines(records));
    json!({"type": "file_origin", "path": path})
}

type ReadBack = dyn Fn(&Sandbox) -> Vec<Record>;

pub struct Subject {
    pub sandbox: Sandbox,
    pub origin: Json,
    pub destination: Json,
    /// How many records the origin gives.
    pub count: usize,
    /// The records themselves, sorted, if the kit has supplied them.
    pub expected: Option<Vec<Record>>,
    /// A field whose values are long and distinct enough to be searched for.
    pub sensitive_field: &'static str,
    /// Set if the subject is a format that can be written.
    pub format: Option<String>,
    read_back: Box<ReadBack>,
    /// A database lasts for as long as the subject does.
    database: Option<Rc<Database>>,
    /// The pipeline keeps something on a server, which `pipeline reset` must give back.
    needs_reset: bool,
}

impl Subject {
    /// An origin that has input of its own: `count` records, which are the same in every run, with a text field that
    /// can stand for personal data. The stage must take the setting `sensitive`.
    pub fn origin(stage: Json, count: usize, sensitive_field: &'static str) -> Self {
        let mut subject = Self::reading(Sandbox::new(), stage);
        (subject.count, subject.expected, subject.sensitive_field) = (count, None, sensitive_field);
        subject
    }

    /// A destination, and an origin that reads back what it holds. That origin must succeed if there is nothing.
    pub fn destination(stage: Json, reader: Json) -> Self {
        let sandbox = Sandbox::new();
        let origin = origin_of(&sandbox, &sample());
        Self::reading(sandbox, origin).writing(stage, reader)
    }

    /// A storage, in which `root` is an empty folder. Input is read and archived there, and output is written there.
    pub fn storage(sandbox: Sandbox, root: &str) -> Self {
        let mut subject = Self::files(sandbox, root, "csv");
        subject.origin["archive"] = format!("{root}in/done/").into();
        subject
    }

    pub fn bucket(bucket: Bucket) -> Self {
        Self::storage(Bucket::sandbox(&bucket.endpoint), &bucket.url(""))
    }

    pub fn place(place: Place) -> Self {
        Self::storage(place.sandbox(), &place.root)
    }

    /// A place that can only be read.
    pub fn web(place: Place) -> Self {
        place.put("sample.jsonl", json_lines(&sample()));
        Self::reading(place.sandbox(), json!({"type": "file_origin", "path": place.url("sample.jsonl")}))
    }

    /// The sample in pages of a web service.
    pub fn service_origin() -> Self {
        let service = Service::start(|request| {
            Reply::json(json!(
                sample().chunks(11).nth(request.number("page").unwrap() - 1).unwrap_or_default()
            ))
        });
        let paging = json!({"type": "page", "parameter": "page"});
        Self::reading(Sandbox::new(), json!({"type": "http_origin", "url": service.url, "paging": paging}))
    }

    /// A web service that takes the first request with each idempotency key.
    pub fn service_destination() -> Self {
        let (service, sandbox) = (Service::start(|_| Reply::status(201)), Sandbox::new());
        let origin = origin_of(&sandbox, &sample());
        let mut subject = Self::reading(sandbox, origin);
        subject.destination = json!({"type": "http_destination", "url": service.url, "batch": 5});
        subject.read_back = Box::new(move |_| {
            let requests = service.requests().into_iter().rev();
            let bodies: BTreeMap<_, _> =
                requests.map(|request| (request.headers["idempotency-key"].clone(), request.body)).collect();
            bodies.values().flat_map(|body| serde_json::from_str::<Vec<Record>>(body).unwrap()).collect()
        });
        subject
    }

    /// The sample in two partitions.
    pub fn topic_origin() -> Self {
        let topic = Topic::new(2);
        (0..)
            .zip(sample().chunks(35))
            .for_each(|(number, records)| topic.put(number, records.iter().map(|it| json!(it))));
        Self::reading(Sandbox::new(), topic.stage("kafka_origin", json!({})))
    }

    /// A topic, as a reader of committed messages sees it.
    pub fn topic_destination() -> Self {
        let (topic, sandbox) = (Topic::new(2), Sandbox::new());
        let origin = origin_of(&sandbox, &sample());
        let mut subject = Self::reading(sandbox, origin);
        subject.destination = topic.stage("kafka_destination", json!({"key": "id"}));
        subject.read_back = Box::new(move |_| {
            topic.messages().iter().map(|it| serde_json::from_value(it.json()).unwrap()).collect()
        });
        subject
    }

    /// The sample in two members of a zip or tar file, which is archived.
    pub fn container(name: &str, pack: impl Fn(&[(&str, String)]) -> Vec<u8>) -> Self {
        let (sandbox, sample) = (Sandbox::new(), sample());
        let members = [("a.jsonl", json_lines(&sample[..35])), ("more/b.jsonl", json_lines(&sample[35..]))];
        sandbox.write(&format!("in/{name}"), pack(&members));
        Self::reading(sandbox, json!({"type": "file_origin", "path": "in/*", "archive": "in/done/"}))
    }

    /// A format that can only be read, or that needs settings. `line` gives the text of a record.
    pub fn lines(settings: Json, line: impl Fn(&Record) -> String) -> Self {
        let mut subject = Self::input_format("", sample().iter().map(line).collect::<String>().into());
        subject.origin = with(&subject.origin, settings);
        subject
    }

    /// A format that can be read and written. What it writes must read back as the sample.
    pub fn format(name: &str) -> Self {
        let mut subject = Self::files(Sandbox::new(), "", name);
        subject.format = Some(name.into());
        subject
    }

    /// Writes records that have different fields in a format, and returns them as they read back.
    pub fn uneven_round_trip(format: &str, batch_rows: &str) -> Vec<Record> {
        let sandbox = Sandbox::new();
        let records =
            [["a", "b"], ["a", "c"]].map(|names| names.map(|name| (name.into(), "x".into())).into());
        let stage = |kind: &str| json!({"type": kind, "path": "uneven.data", "format": format});
        sandbox.pipeline(json!({"stages": [origin_of(&sandbox, &records), stage("file_destination")]}));
        sandbox.run(&["--batch-rows", batch_rows]).succeeds();
        copy(&sandbox, &stage("file_origin"), &json_lines_in("out/"));
        records_below(&sandbox, "out")
    }

    /// A format that can only be read, and the [`sample`] in that format.
    pub fn input_format(name: &str, content: Vec<u8>) -> Self {
        let sandbox = Sandbox::new();
        sandbox.write("in/sample", content);
        Self::reading(sandbox, json!({"type": "file_origin", "path": "in/sample", "format": name}))
    }

    pub fn table_origin(database: Database, settings: Json) -> Self {
        let row = |record: &Record| format!("({}, '{}', '{}')", record["id"], record["name"], record["ssn"]);
        let rows: Vec<String> = sample().iter().map(row).collect();
        database.execute("CREATE TABLE t (id integer PRIMARY KEY, name varchar(40), ssn varchar(40))");
        database.execute(&format!("INSERT INTO t VALUES {}", rows.join(", ")));
        let mut subject = Self::reading(Sandbox::new(), database.stage("sql_origin", settings));
        subject.database = Some(Rc::new(database));
        subject
    }

    /// The first run of a change log, which takes its snapshot.
    pub fn change_log(database: Database) -> Self {
        let origin = json!({"type": "cdc_origin", "connection": database.url, "tables": "t"});
        let mut subject = Self::table_origin(database, json!({}));
        (subject.origin, subject.needs_reset) = (origin, true);
        subject
    }

    /// The table has no key, so that a row which is written twice shows. It is read back by the driver's own client.
    pub fn table_destination(database: Database, strategy: &str) -> Self {
        database.execute("CREATE TABLE t (id integer, name varchar(40), ssn varchar(40))");
        let (sandbox, database) = (Sandbox::new(), Rc::new(database));
        let origin = origin_of(&sandbox, &sample());
        let mut subject = Self::reading(sandbox, origin);
        subject.destination = database.stage("sql_destination", json!({"strategy": strategy}));
        subject.database = Some(database.clone());
        subject.read_back = Box::new(move |_| {
            let rows = database.rows("SELECT id, name, ssn FROM t");
            rows.iter().map(|row| record_of(row.split('|').map(String::from))).collect()
        });
        subject
    }

    /// An origin of the sample, whose records go to a folder of JSON Lines.
    fn reading(sandbox: Sandbox, origin: Json) -> Self {
        Self {
            sandbox,
            origin,
            destination: json_lines_in("out/"),
            count: sample().len(),
            expected: Some(sorted(sample())),
            sensitive_field: "ssn",
            format: None,
            read_back: Box::new(|sandbox| records_below(sandbox, "out")),
            database: None,
            needs_reset: false,
        }
    }

    fn writing(mut self, destination: Json, reader: Json) -> Self {
        std::fs::create_dir(self.sandbox.path("out")).unwrap();
        // An incremental origin of files takes an empty folder for no error.
        let reader = if reader["type"] == "file_origin" {
            with(&reader, json!({"incremental": true}))
        } else {
            reader
        };
        self.destination = destination;
        self.read_back = Box::new(move |sandbox| {
            let folder = format!("{}/", unique_name());
            copy(sandbox, &reader, &json_lines_in(&folder));
            let records = records_below(sandbox, &folder);
            _ = std::fs::remove_dir_all(sandbox.path(&folder));
            records
        });
        self
    }

    /// The sample in two files, so that commits fall both within a file and between files.
    fn files(sandbox: Sandbox, root: &str, format: &str) -> Self {
        let stage =
            |kind: &str, path: &str| json!({"type": kind, "path": format!("{root}{path}"), "format": format});
        for (number, records) in sample().chunks(35).enumerate() {
            copy(
                &sandbox,
                &origin_of(&sandbox, records),
                &stage("file_destination", &format!("in/{number}.data")),
            );
        }
        let origin = |path| with(&stage("file_origin", path), json!({"settle": "0s"}));
        Self::reading(sandbox, origin("in/*.data")).writing(stage("file_destination", "out/"), origin("out/"))
    }

    /// What the destination holds, sorted.
    pub fn output(&self) -> Vec<Record> {
        sorted((self.read_back)(&self.sandbox))
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        if self.needs_reset {
            for environment in ["DEV", "PROD"] {
                self.sandbox.subcommand(&["reset", "p.json", "--env", environment]);
            }
        }
    }
}
