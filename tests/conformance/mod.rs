//! The conformance kit. Each line of the list below gives an origin, a destination, a storage or a format the four
//! tests of [`checks`]: crashes, batch sizes, accounting and leaks. [`Subject`] has a constructor for each kind.

mod checks;
mod subject;
mod workbook;

use self::subject::Subject;
use crate::harness::{
    Sandbox,
    bucket::Bucket,
    database::Database,
    json,
    packing::{gzipped, tar_of, zip_of},
    place::Place,
};

/// The expression is evaluated afresh for every run that must start from nothing.
macro_rules! conformance {
    ($($(#[$attribute:meta])* $name:ident => $subject:expr,)*) => {$(
        mod $name {
            use super::*;

            conformance!(@tests [$(#[$attribute])*] $subject;
                a_kill_at_each_crash_point_changes_nothing
                the_batch_size_changes_nothing
                every_record_is_accounted_for
                no_sensitive_value_leaks_outside_prod
            );
        }
    )*};
    (@tests [$($attributes:tt)*] $subject:expr;) => {};
    (@tests [$($attributes:tt)*] $subject:expr; $check:ident $($others:ident)*) => {
        #[test]
        $($attributes)*
        fn $check() {
            checks::$check(&|| $subject);
        }
        conformance!(@tests [$($attributes)*] $subject; $($others)*);
    };
}

conformance! {
    generator => Subject::origin(json!({"type": "generator", "count": 60, "fields": {"id": "sequence", "key": "uuid"}}), 60, "key"),
    sqlite_origin => Subject::table_origin(Database::sqlite(), json!({})),
    #[ignore = "needs PostgreSQL"]
    postgres_origin => Subject::table_origin(Database::postgres(), json!({"incremental": {"columns": "id"}})),
    #[ignore = "needs MySQL"]
    mysql_origin => Subject::table_origin(Database::mysql(), json!({})),
    #[ignore = "needs PostgreSQL"]
    postgres_change_log => Subject::change_log(Database::postgres()),
    #[ignore = "needs MySQL"]
    mysql_change_log => Subject::change_log(Database::mysql()),
    http_origin => Subject::service_origin(),
    #[ignore = "needs Kafka"]
    extra_kafka_origin => Subject::topic_origin(),

    #[ignore = "needs Kafka"]
    extra_kafka_destination => Subject::topic_destination(),
    http_destination => Subject::service_destination(),
    single_file => Subject::destination(file_stage("file_destination", "out/all.csv"), file_stage("file_origin", "out/*.csv")),
    sqlite_destination => Subject::table_destination(Database::sqlite(), "insert"),
    #[ignore = "needs PostgreSQL"]
    postgres_destination => Subject::table_destination(Database::postgres(), "insert"),
    #[ignore = "needs MySQL"]
    mysql_destination => Subject::table_destination(Database::mysql(), "insert"),

    local_disk => Subject::storage(Sandbox::new(), ""),
    #[ignore = "needs S3"]
    s3 => Subject::bucket(Bucket::new()),
    #[ignore = "needs OpenSSH"]
    extra_sftp => Subject::place(Place::sftp()),
    #[ignore = "needs an FTP server"]
    extra_ftp => Subject::place(Place::ftp()),
    #[ignore = "needs vsftpd"]
    extra_ftps => Subject::place(Place::ftps()),
    #[ignore = "needs Azurite"]
    extra_azure => Subject::place(Place::azure()),
    #[ignore = "needs an emulator of Google Cloud Storage"]
    extra_gcs => Subject::place(Place::gcs()),
    #[ignore = "needs nginx"]
    extra_https => Subject::web(Place::https()),
    zip => Subject::container("a.zip", zip_of),
    tar => Subject::container("a.tar.gz", |members| gzipped(&tar_of(members))),

    csv => Subject::format("csv"),
    tsv => Subject::format("tsv"),
    json_array => Subject::format("json"),
    json_lines => Subject::format("jsonl"),
    parquet => Subject::format("parquet"),
    avro => Subject::format("avro"),
    xml => Subject::format("xml"),
    log => Subject::lines(
        json!({"format": "log", "pattern": "^(?<id>.*);(?<name>.*);(?<ssn>.*)$"}),
        |record| format!("{};{};{}\n", record["id"], record["name"], record["ssn"])
    ),
    fixed => Subject::lines(
        json!({"format": "fixed", "fields": [{"name": "id", "width": 3}, {"name": "name", "width": 20}, {"name": "ssn", "width": 11}]}),
        |record| format!("{:3}{:20}{}\n", record["id"], record["name"], record["ssn"])
    ),
    workbook_output => Subject::format("excel"),
    excel => Subject::input_format("excel", workbook::of(&subject::sample())),
}

#[cfg(feature = "odbc")]
conformance! {
    #[ignore = "needs PostgreSQL and its ODBC driver"]
    odbc_origin => Subject::table_origin(Database::postgres().through_odbc(), json!({})),
    #[ignore = "needs PostgreSQL and its ODBC driver"]
    odbc_destination => Subject::table_destination(Database::postgres().through_odbc(), "insert"),
}

fn file_stage(kind: &str, path: &str) -> serde_json::Value {
    json!({"type": kind, "path": path})
}
