//! Requests and replies of dcbnl.

use roce_linux::dcb;
use roce_linux::netlink::NetlinkMessage;
use roce_model::flows::Ets;

/// The layouts are those of `struct ieee_pfc` and `struct ieee_ets` in <linux/dcbnl.h>.
#[test]
fn dcb_replies_are_read_and_pfc_is_changed_in_one_byte() {
    let mut pfc = [0u8; 136];
    (pfc[0], pfc[1], pfc[4], pfc[8 + 3 * 8], pfc[72 + 3 * 8]) = (8, 0x10, 7, 11, 22);
    let mut ets = [0u8; 59];
    (ets[3], ets[19], ets[20], ets[27 + 3]) = (100, 2, 2, 1);
    let reply = NetlinkMessage::new(0, 0, &[0; 4])
        .nested(13, |ieee| {
            ieee.bytes(1, &ets).bytes(2, &pfc).nested(3, |table| table.bytes(1, &[5, 3, 26, 0]))
        })
        .bytes(14, &[9]);
    let reply = &reply.encode(0)[16..];
    let found = dcb::parse(reply);
    assert_eq!(
        (found.pfc, found.trust().name(), found.is_firmware_managed(), found.peer_pfc),
        (Some(0x10), "dscp", Some(false), None)
    );
    assert!(found.ets.unwrap().starves(3) && !found.ets.unwrap().starves(0));
    assert!(
        [("dcb_requests_3", 11), ("dcb_indications_3", 22)]
            .iter()
            .all(|(name, count)| dcb::pause_counts(reply).contains(&(name.to_string(), *count)))
    );
    pfc[1] = 0x08;
    assert!(dcb::pfc_request("x", reply, 0x08).unwrap().encode(0).ends_with(&pfc));
}

#[test]
fn buffers_and_cable_length_are_read_and_ets_keeps_its_other_tables() {
    let mut pfc = [0u8; 136];
    pfc[4..6].copy_from_slice(&300u16.to_ne_bytes());
    let mut buffer = [0u8; 44];
    buffer[3] = 1;
    buffer[12..16].copy_from_slice(&130_944u32.to_ne_bytes());
    let mut ets = [9u8; 59];
    let reply = NetlinkMessage::new(0, 0, &[0; 4])
        .nested(13, |ieee| ieee.bytes(1, &ets).bytes(2, &pfc).bytes(10, &buffer));
    let reply = &reply.encode(0)[16..];
    let found = dcb::parse(reply);
    let buffers = found.buffers.unwrap();
    assert_eq!(
        (found.pfc_delay, buffers.of_priority[3], buffers.bytes[1]),
        (Some(300), 1, 130_944)
    );

    let wanted = Ets { bandwidth: [1; 8], algorithms: [2; 8], classes: [3; 8] };
    for (offset, value) in [(3, 1), (19, 2), (27, 3)] {
        ets[offset..offset + 8].fill(value);
    }
    let request = dcb::ets_request("x", reply, wanted).unwrap().encode(0);
    assert!(request.windows(ets.len()).any(|bytes| bytes == ets));
}

#[test]
fn only_a_negative_code_is_a_refusal() {
    let outcome = |code: i8| {
        let reply = NetlinkMessage::new(0, 0, &[0; 4]).bytes(13, &code.to_ne_bytes()).encode(0);
        dcb::outcome(&reply[16..]).err().and_then(|error| error.raw_os_error())
    };
    assert_eq!([0, 1, 2, -22].map(outcome), [None, None, None, Some(libc::EINVAL)]);
}
