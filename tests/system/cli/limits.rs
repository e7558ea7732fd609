//! Files as people save them: compressed, and in other encodings.

use crate::support::*;

#[test]
fn every_kind_of_file_reads_the_same_however_it_was_saved() {
    need!("iconv", "gzip", "zstd");
    let dir = Dir::new();
    let samples = [
        ("render env --policy", "[ROCE]\nDSCP = \"af41\"\n".into()),
        ("check switch", rocemark("render sonic --port Ethernet0").out),
        ("check manifest", rocemark("render openshift").out),
        ("check host", format!("{:#}", hosts::snapshot("node", 1))),
    ];
    for (command, content) in samples {
        let clean = dir.write("clean", content);
        let expected = rocemark(&format!("{command} {clean}")).ok().out;
        for save in
            [r"printf '\xef\xbb\xbf'; cat", r"sed 's/$/\r/'", "iconv -t utf-16", "gzip", "zstd"]
        {
            assert_eq!(
                sh(&format!("({save}) < {clean} | rocemark {command} -")),
                expected,
                "{command}: {save}"
            );
        }
    }
}
