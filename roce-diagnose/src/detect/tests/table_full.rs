use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires(
            "a packet found no room",
            Totals { untracked: 1, ..Totals::default() },
            Warn,
            "flow table",
        )
        .saying("1 packet "),
        silent("only the index was full", Totals { unindexed: 1, ..Totals::default() }),
    ]
}
