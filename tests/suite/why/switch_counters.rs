//! A switch's drops at ingress and its FEC counters arrive in the timeline, from each kind of input.

use roce_audit::switch::Switch;
use roce_formats::{sonic, tables};
use roce_model::policy::Policy;
use roce_model::timeline::Builder;
use roce_model::{Metric, Values};

use crate::support::*;

const START: u64 = 1_790_000_000;
const PRIORITY: u8 = 3;

/// What the only port counted between its two readings.
fn counted(builder: Builder) -> Values {
    builder.finish(None).unwrap().ports[0].steps[0].counts.unpack()
}

/// Two dumps of a switch whose priority group N dropped N hundred packets between them.
fn of_sonic(config: Value, of_port: &[(&str, u64)]) -> Values {
    let mut switches = sonic::Switches::default();
    let config = config.to_string();
    let qos = Switch::parse(&config).unwrap().roce_queues(&Policy::default());
    switches.read("leaf1_CONFIG_DB.json", &config, PRIORITY, qos).unwrap();
    for round in [1, 2] {
        let row = |fields: Value| json!({"expireat": START + 30 * round, "value": fields});
        let own = of_port.iter().map(|&(name, growth)| (name, (growth * round).to_string()));
        let groups = (0..8).map(|group| (format!("Ethernet0:{group}"), format!("oid:0x1a{group}")));
        let mut rows = json!({
            "COUNTERS_PORT_NAME_MAP": row(json!({"Ethernet0": "oid:0x10"})),
            "COUNTERS_PG_NAME_MAP": row(groups.collect()),
            "COUNTERS:oid:0x10": row(own.collect()),
        });
        for group in 0..8 {
            let dropped = (100 * group * round).to_string();
            rows[format!("COUNTERS:oid:0x1a{group}")] =
                row(json!({"SAI_INGRESS_PRIORITY_GROUP_STAT_DROPPED_PACKETS": dropped}));
        }
        let name = format!("leaf1_COUNTERS_DB_{round}.json");
        switches.read(&name, &rows.to_string(), PRIORITY, Vec::new()).unwrap();
    }
    let mut builder = Builder::default();
    assert!(switches.finish(&mut builder).is_empty());
    counted(builder)
}

fn with_no_maps() -> Value {
    json!({"PORT_QOS_MAP": {"Ethernet0": {"pfc_enable": "3"}}})
}

#[test]
fn sonics_drops_at_ingress_are_those_of_roces_priority_group() {
    let with_maps = json!({
        "PORT_QOS_MAP": {"Ethernet0": {"pfc_enable": "3", "dscp_to_tc_map": "M", "tc_to_pg_map": "M"}},
        "DSCP_TO_TC_MAP": {"M": {"26": "4"}},
        "TC_TO_PRIORITY_GROUP_MAP": {"M": {"3": "2", "4": "6"}},
    });
    for (config, dropped) in [(with_no_maps(), 300), (with_maps, 600)] {
        let counts = of_sonic(config, &[("SAI_PORT_STAT_IF_IN_DISCARDS", 2800)]);
        let expected =
            [(Metric::RxDiscards.at(PRIORITY), dropped), (Metric::RxDiscardsAll.into(), 2800)];
        assert_eq!(counts, Values::from_iter(expected));
    }
}

#[test]
fn sonics_fec_counters_are_read_beside_its_crc_errors() {
    let of_port = [
        ("SAI_PORT_STAT_DOT3_STATS_FCS_ERRORS", 2),
        ("SAI_PORT_STAT_IF_IN_FEC_NOT_CORRECTABLE_FRAMES", 7),
        ("SAI_PORT_STAT_IF_IN_FEC_CORRECTED_BITS", 9_000_000),
    ];
    let counts = of_sonic(with_no_maps(), &of_port);
    let metrics = [Metric::CrcErrors, Metric::FecErrors, Metric::FecCorrectedBits];
    assert_eq!(metrics.map(|metric| counts.get(metric)), of_port.map(|(_, count)| Some(count)));
    assert_eq!(counts.get(Metric::RxDiscardsAll), None);
}

#[test]
fn tables_and_switch_metrics_take_the_same_names() {
    for (column, metric) in [
        ("rx_discards", Metric::RxDiscards),
        ("rx_discards_all", Metric::RxDiscardsAll),
        ("fec_corrected_bits", Metric::FecCorrectedBits),
        ("corrected_bits", Metric::FecCorrectedBits),
    ] {
        let table = format!(
            "time,node,port,ecn_marked,{column}\n{START},leaf1,Ethernet0,0,5\n{},leaf1,Ethernet0,0,75\n",
            START + 10
        );
        let mut builder = Builder::default();
        tables::read("counters.csv", &table, PRIORITY, &mut builder).unwrap();
        assert_eq!(counted(builder).get(metric.for_priority(PRIORITY)), Some(70), "{column}");

        let policy = format!("[[switch_metrics]]\nnode = 'a'\nport = 'b'\n{column} = 'of_site'");
        let policy = Policy::parse(&policy, "policy.toml").unwrap();
        assert_eq!(policy.switch_metrics[0].counters, [(metric, "of_site".into(), 1.0)]);
    }
}
