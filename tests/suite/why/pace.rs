//! The pace that a fall in throughput is measured against.

use crate::support::*;

/// The share that `why` says was lost, where two hosts move so many gigabytes in each 10 s. They
/// are read a second apart.
fn lost(gigabytes: &[u64]) -> f64 {
    let mut table = String::from("time,node,port,speed_gbps,rx_bytes,tx_bytes\n");
    let mut bytes = 0;
    for (at, more) in [0].iter().chain(gigabytes).enumerate() {
        bytes += more << 30;
        for (host, first) in [("gpu0", 1_790_000_000), ("gpu1", 1_790_000_001)] {
            table += &format!("{},{host},mlx5_0,400,{bytes},{bytes}\n", first + 10 * at);
        }
    }
    let dir = Dir::new();
    let records = Records::of(&format!("why {}", dir.write("counters.csv", table)));
    let change = records.one(json!({"type": "change_point"}));
    1.0 - change["after"].as_f64().unwrap() / change["before"].as_f64().unwrap()
}

#[test]
fn two_readings_before_a_fall_give_the_pace() {
    let lost = lost(&[100, 100, 50, 50, 50, 50]);
    assert!((lost - 0.5).abs() < 0.01, "{lost}");
}

#[test]
fn the_reading_in_which_a_job_began_is_no_part_of_its_pace() {
    let gigabytes = [0, 80, 100, 100, 50, 50, 50, 50];
    for lost in [lost(&gigabytes), lost(&gigabytes[1..])] {
        assert!((lost - 0.5).abs() < 0.01, "{lost}");
    }
}
