use roce_model::Meter;
use roce_model::host::Port;

use super::*;

/// A port that was read every 10 s: its Gb/s, and the gigabytes that it sent and received.
fn watched(device: &str, firmware: &str, blocks: &[(u32, [u64; 2])]) -> Meter {
    let mut meter = Meter::default();
    for &(gigabits, [sent, received]) in blocks {
        let port = Port {
            device: device.into(),
            port: 1,
            firmware: Some(firmware.into()),
            state: Some(if gigabits == 0 { Port::DOWN } else { Port::ACTIVE }.into()),
            rate: Some(format!("{gigabits} Gb/sec")),
            ..Port::default()
        };
        meter.port = port.into();
        let step = Values::from_iter([(TxBytes, sent << 30), (RxBytes, received << 30)]);
        meter.advance(&step, step.clone(), Duration::from_secs(10));
    }
    meter
}

pub fn at_speeds(gigabits: &[u32]) -> Meter {
    watched("mlx5_0", "28.39", &Vec::from_iter(gigabits.iter().map(|&it| (it, [0, 0]))))
}

/// A port at 200 Gb/s, beside one at 400 Gb/s that moves 50 GB each way.
fn beside_a_faster(firmware: &str, work: &[[u64; 2]]) -> [Meter; 2] {
    let slow = Vec::from_iter(work.iter().map(|&work| (200, work)));
    let fast = vec![(400, [50, 50]); work.len()];
    [watched("mlx5_0", firmware, &slow), watched("mlx5_1", "28.39", &fast)]
}

pub fn cases() -> Vec<Case> {
    let at_rate = |gigabits| {
        idle_nic().with(|port| {
            port.firmware = Some("28.39".into());
            port.state = Some("ACTIVE".into());
            port.rate = Some(format!("{gigabits} Gb/sec"));
        })
    };
    vec![
        fires("one of four is slower", [100, 400, 400, 400].map(at_rate), Warn, PORT)
            .saying("100 Gb/s"),
        silent(
            "a storage card of another board, with the same firmware",
            [
                at_rate(200).with(|port| port.board_id = Some("MT_0000000834".into())),
                at_rate(400),
                at_rate(400),
                at_rate(400),
            ],
        ),
        silent("two of four are a network of their own", [100, 100, 400, 400].map(at_rate)),
        fires("one of two rails is slower", beside_a_faster("28.39", &[[49, 51]; 3]), Warn, PORT)
            .saying("mlx5_1/1, which moves the same bytes, at 400 Gb/s"),
        fires("the same, in two readings", beside_a_faster("28.39", &[[49, 51]]), Warn, PORT),
        silent("a slower NIC with other work", beside_a_faster("28.39", &[[50, 5]; 3])),
        silent("the same bytes by chance", beside_a_faster("28.39", &[[9, 9], [9, 9], [50, 50]])),
        silent("a slower NIC of another model", beside_a_faster("22.36", &[[50, 50]; 3])),
        fires("it came back slower", at_speeds(&[400, 0, 200]), Warn, PORT)
            .saying("200 Gb/s, and ran at 400 Gb/s"),
        silent("it came back as it was", at_speeds(&[400, 0, 400])),
        silent("it is down", at_speeds(&[400, 0])),
    ]
}
