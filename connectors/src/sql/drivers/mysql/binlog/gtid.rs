//! Global transaction ids, by which a position is found again in the log of a promoted standby.
//!
//! A replica commits each server's transactions in their order, so the number of the last one stands for all before it.

use std::collections::BTreeMap;

use bytes::Buf;

use super::file::position_in;
use crate::sql::core::{Database, LogPosition, SqlResult, plain_literal};

/// By the server that made them, the highest number of the transactions so far.
pub(super) type Marks = BTreeMap<String, u64>;

/// Reads MySQL's `uuid:1-5:9,…` or MariaDB's `[0-1-5,…]`. Numbers that follow a tag are left out.
pub(super) fn parse(text: &str) -> Marks {
    let mark = |item: &str| {
        let item = item.trim_matches(|character: char| character.is_whitespace() || "[]".contains(character));
        let (server, numbers) = item.split_once(':').or_else(|| item.rsplit_once('-'))?;
        let ends = numbers.split(':').map_while(|range| range.rsplit('-').next()?.parse().ok());
        Some((server.to_owned(), ends.max()?))
    };
    text.split(',').filter_map(mark).collect()
}

pub(super) fn of_mysql_event(mut data: &[u8]) -> Option<(String, u64)> {
    let _flags = data.try_get_u8().ok()?;
    Some((uuid::Uuid::from_u128(data.try_get_u128().ok()?).to_string(), data.try_get_u64_le().ok()?))
}

pub(super) fn of_mariadb_event(mut data: &[u8], server: u32) -> Option<(String, u64)> {
    let number = data.try_get_u64_le().ok()?;
    Some((format!("{}-{server}", data.try_get_u32_le().ok()?), number))
}

pub(super) fn covers(marks: &Marks, wanted: &Marks) -> bool {
    wanted.iter().all(|(server, number)| marks.get(server) >= Some(number))
}

/// Whether `marks` has a later transaction than `wanted` of any of its servers.
pub(super) fn passes(marks: &Marks, wanted: &Marks) -> bool {
    wanted.iter().any(|(server, number)| marks.get(server) > Some(number))
}

/// The start of the file in which the log comes to cover `wanted`. `None` if that file has been purged.
pub(super) fn file_before(
    database: &mut dyn Database,
    wanted: &Marks,
    purged: &Marks,
) -> SqlResult<Option<LogPosition>> {
    let mut oldest = None;
    for [file] in database.texts("SHOW BINARY LOGS", &[])?.into_iter().rev() {
        let events =
            database.texts::<6>(&format!("SHOW BINLOG EVENTS IN {} LIMIT 3", plain_literal(&file)), &[])?;
        let before = events.iter().find(|[_, _, kind, ..]| kind == "Gtid_list" || kind == "Previous_gtids");
        let mut transactions = before.map(|[.., listed]| parse(listed)).unwrap_or_default();
        for (server, number) in purged {
            let known = transactions.entry(server.clone()).or_default();
            *known = (*known).max(*number);
        }
        let start = LogPosition { transactions, ..position_in(&file, "4")? };
        if !covers(&start.transactions, wanted) {
            return Ok(Some(start));
        }
        oldest = Some(start);
    }
    Ok(oldest.filter(|start| covers(wanted, &start.transactions)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_of_either_server_gives_its_highest_numbers() {
        let marks = |text| {
            Vec::from_iter(parse(text).into_iter().map(|(server, number)| format!("{server}={number}")))
        };
        assert_eq!(marks("[0-1-5,2-7-12]"), ["0-1=5", "2-7=12"]);
        assert_eq!(marks("ab-cd:1-5:9,\nef-01:3:tag:1-99,\n23-45:tag:4"), ["ab-cd=9", "ef-01=3"]);
        assert_eq!(marks("[]"), [""; 0]);
    }
}
