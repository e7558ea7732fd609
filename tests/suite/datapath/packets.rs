//! The ICRC of generated frames.

use rocemark::synth::icrc;

use crate::support::*;

#[test]
fn our_icrc_is_that_of_soft_roce_and_ignores_the_tos() {
    let frames =
        frames_of(&capture("write_ce_red")).into_iter().chain(frames_of(&capture("write_ipv6")));
    let roce: Vec<_> = frames
        .filter(|frame| frame[36..38] == [0x12, 0xb7] || frame.get(56..58) == Some(&[0x12, 0xb7]))
        .collect();
    assert_eq!(roce.len(), 1300);
    for mut frame in roce {
        frame[15] ^= 0xf0;
        let (datagram, stored) = frame[14..].split_last_chunk().unwrap();
        assert_eq!(icrc(datagram), u32::from_le_bytes(*stored));
    }
}
