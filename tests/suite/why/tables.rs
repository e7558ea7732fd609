//! A number or a date in a table is read rightly or refused, and what stands around it is no harm.

use crate::support::*;

const HEADER: &str = "time|node|port|speed_gbps|rx_bytes|tx_pause_seconds|ce_received";
const START: f64 = 1_790_000_000.0;

fn why(text: &(impl AsRef<[u8]> + ?Sized)) -> Ran {
    let dir = Dir::new();
    dir.write("input", text.as_ref());
    let mut command = tool("rocemark why input --format json");
    Ran::of(command.current_dir(dir.path("")).env("TZ", "CET-1CEST,M3.5.0,M10.5.0/3"))
}

/// Two readings of a port, with cells parted by "|".
fn table(times: [&str; 2], bytes: &str, paused: [&str; 2]) -> String {
    let [(t0, p0), (t1, p1)] = [0, 1].map(|at| (times[at], paused[at]));
    format!("{HEADER}\n{t0}|gpu1|eth0|400|0|{p0}|0\n{t1}|gpu1|eth0|400|{bytes}|{p1}|0\n")
}

fn parted(table: &str, by: &str) -> String {
    let cell = |cell: &str| if cell.contains(by) { format!("\"{cell}\"") } else { cell.into() };
    table.lines().map(|row| row.split('|').map(cell).collect::<Vec<_>>().join(by) + "\n").collect()
}

fn two_seconds(bytes: &str, paused: [&str; 2]) -> String {
    table(["1790000000", "1790000002"], bytes, paused)
}

#[track_caller]
fn assert_says(table: &str, words: &str) {
    let ran = why(table).ok();
    assert!(ran.out.contains(words), "{table}{ran:?}");
}

#[test]
fn decimals_are_not_thousands_whatever_parts_the_cells() {
    for by in [",", ";", "\t", "|"] {
        for (bytes, paused, words) in [
            ("5000000000", ["0", "0.412"], "21% of the time"),
            ("5000000000", ["0", "0,412"], "21% of the time"),
            ("5000000000", ["0.000", "1.412"], "71% of the time"),
            ("5000000000", ["0,000", "1,412"], "71% of the time"),
            ("5.000.000.000", ["0", "1,412"], "71% of the time"),
            ("5,000,000,000", ["0", "1.412"], "71% of the time"),
            ("5,000,000,000", ["1,412", "1,413"], "50% of the time"),
            ("5\u{202f}000\u{202f}000\u{202f}000", ["0", "1"], "only 5.0% used"),
            ("5,00,00,00,000", ["0", "1"], "only 5.0% used"),
        ] {
            assert_says(&parted(&two_seconds(bytes, paused), by), words);
        }
    }
}

#[test]
fn a_number_that_nothing_decides_is_refused() {
    let with = |paused, by| parted(&two_seconds("5000000000", ["0", paused]), by);
    for (paused, by) in [("1,412", ","), ("1,412", ";"), ("1.412", ";"), ("1.412", "\t")] {
        why(&with(paused, by)).refused(&["line 3", paused, "decimals or thousands"]);
    }
    assert_says(&with("1.412", ","), "71% of the time");
    for wrong in ["1 2", "1.2.3", "12,34,5", "-1", "40%", "inf", "99999999999999999999999"] {
        why(&with(wrong, ";")).refused(&["line 3", "give a number"]);
    }
    // Without quotes, its comma parts it in two.
    let unquoted = two_seconds("5000000000", ["0", "0,412"]).replace('|', ",");
    why(&unquoted).refused(&["line 3", "more cells"]);
    why(&unquoted.replace(",0\n", ",\n")).refused(&["line 3", "more cells"]);
    why(with("1", ",").trim_end_matches("000,1,0\n")).refused(&["line 3", "cut short"]);
}

#[test]
fn times_are_read_in_every_unit_and_order_that_is_plain() {
    for times in [
        ["1790000000000", "1790000060000"],
        ["1790000000000000", "1790000060000000"],
        ["1790000000000000000", "1790000060000000000"],
        ["1.790.000.000", "1.790.000.060"],
        ["2026-09-21 16:13:20", "2026-09-21 16:14:20"],
        ["2026-09-21 14:13:20 UTC", "2026/09/21 10:14:20 -0400"],
        ["21.09.2026 16:13:20", "21.9.2026 16:14:20,0"],
        ["21/09/2026 16:13:20", "21/09/2026 16:14:20"],
        ["9/21/2026 4:13:20 PM", "9/21/2026, 4:14:20\u{202f}pm"],
    ] {
        let records = why(&table(times, "1", ["0", "0"])).ok().records();
        records.one(json!({"type": "coverage", "start": START, "end": START + 60.0}));
    }
    assert_says(&table(["0", "2"], "1", ["0", "1"]), "50% of the time");
    // The 13th tells that the 12th of September is meant.
    let days = table(["12/09/2026 00:00", "13/09/2026 00:00"], "1", ["0", "0"]);
    why(&days).ok().records().one(json!({"start": 1_789_164_000.0, "end": 1_789_250_400.0}));
}

#[test]
fn times_that_may_mean_two_things_are_refused() {
    for (times, words) in [
        (["46286.5", "46286.50694"], "a spreadsheet's days"),
        (["20260921141320", "20260921141420"], "no time since the epoch"),
        (["0", "1790000000"], "no time since the epoch"),
        (["1.79E+09", "1.79E+09"], "rounded"),
        (["03/04/2026 10:00", "03/04/2026 10:01"], "day or the month"),
        (["21/09/26 10:00", "21/09/26 10:01"], "cannot be read"),
        (["2026-10-25 02:30:00", "2026-10-25 02:31:00"], "needs a zone"),
        (["9/21/2026 16:13", "9/21/2026 16:13"], "with their seconds"),
    ] {
        why(&table(times, "1", ["0", "0"])).refused(&[words]);
    }
}

#[test]
fn fences_units_and_totals_are_no_readings() {
    let plain = two_seconds("5000000000", ["0", "1"]);
    let (header, rows) = plain.split_once('\n').unwrap();
    let framed = |text: &str| text.lines().map(|row| format!("| {row} |\n")).collect::<String>();
    let expected = why(&plain).ok().out;
    for saved in [
        format!("Here:\n```csv\n{}```\nThanks, Ann\n", parted(&plain, ",")),
        format!("```\n{}```\nIt is from rack 12, row 3.\n", parted(&plain, ",")),
        parted(&format!("{plain}1790000002|All|eth0||5000000000|1|0\n"), ","),
        framed(&format!("{header}\n---|:--|--:|---|---|---|---\n{rows}**Total**||||5|1|0")),
        parted(&format!("{header}\ns|||Gb/s|bytes|(s)|packets\n{rows}"), ";"),
        parted(&format!("{plain}Total||||5000000000|1|0\n(2 rows)\n"), ","),
        parted(&format!("{plain}1790000002|gpu1|Total||5000000000|1|0\n"), ","),
    ] {
        assert_eq!(why(&saved).ok().out, expected, "{saved}");
    }
    why(&format!("{header}\ns|||Gb/s|bytes|ms|\n{rows}")).refused(&["tx_pause_seconds", "\"ms\""]);
    why(&format!("{header}\ns|||Gb/s|bytes/s|s|\n{rows}")).refused(&["rx_bytes"]);
    for (units, unit) in [
        ("|||||ns|", "ns"),
        ("s|||||millisec|", "millisec"),
        ("min||||||", "min"),
        ("PST||||bytes||", "PST"),
    ] {
        why(&format!("{header}\n{units}\n{rows}")).refused(&[&format!("is in {unit:?}")]);
    }
    why(&plain.replace("1790000000", "0001-01-01T00:00:00Z")).refused(&["before 1970"]);
    why(&format!("{plain}time|node|port|crc_errors\n{rows}")).refused(&["another table"]);
    why(header).refused(&["no rows"]);
}

#[test]
fn a_log_reads_the_same_with_any_kind_of_space() {
    let line = |host: u8| {
        format!(
            "2026-09-21 14:13:20 UTC gpu{host}:7:8 [0] NCCL WARN NET/IB: Got completion from peer \
             10.0.0.9<1> with status=12 opcode=0 localGid ::ffff:10.1.0.{host} remoteGids::ffff:10.1.0.9\n"
        )
    };
    let expected = why(&(line(1) + &line(2))).ok();
    assert_eq!(expected.records().one(json!({"id": "dead-peer"}))["end"], START);
    for space in ["\u{a0}", "\u{202f}", " \u{200b}"] {
        let log = line(1) + &line(2).replace(' ', space);
        assert_eq!(why(&log).ok().out, expected.out);
        assert_eq!(why(&[log.as_bytes(), b"50% \xe2\x96"].concat()).ok().out, expected.out);
    }
}
