//! `probe` across two leaves and two spines, each a namespace, with Soft-RoCE at the ends.

use crate::fabric::set_up;
use crate::support::command::{get, metric};
use crate::support::*;

/// Host N has 10.N.0.2 and fd0N::2. Between leaf L and spine S, the leaf has .1 of 10.9.LS.0.
const SET_UP: &str = r#"
modprobe -a nf_tables sch_netem
for router in leaf1 leaf2 spine1 spine2; do
    ip netns add $router
    ip netns exec $router sysctl -qw net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1 \
        net.ipv{4,6}.fib_multipath_hash_{policy=3,fields=55} net.ipv4.icmp_ratemask=0 \
        net.ipv6.icmp.ratelimit=0 net.ipv6.conf.default.accept_dad=0 net.ipv4.conf.{all,default}.rp_filter=0
done
for leaf in 1 2; do
    other=$((3 - leaf))
    ip link add p$leaf mtu 4200 up type veth peer name host mtu 4200 netns leaf$leaf
    ip -batch - <<END
addr add 10.$leaf.0.2/24 dev p$leaf
addr add fd0$leaf::2/64 dev p$leaf
route add 10.$other.0.2 via 10.$leaf.0.1 table 20$leaf
route add fd0$other::2 via fd0$leaf::1 table 20$leaf
rule add pref 100 iif lo to 10.$other.0.2 lookup 20$leaf
END
    ip -6 rule add pref 100 iif lo to fd0$other::2 lookup 20$leaf
    ip -6 rule add pref 100 oif p$leaf to fd0$other::2 lookup 20$leaf
    for spine in 1 2; do
        ip -n leaf$leaf -batch - <<END
link add up$spine mtu 4200 up type veth peer name down$leaf mtu 4200 netns spine$spine
addr add 10.9.$leaf$spine.1/24 dev up$spine
addr add fd09:$leaf$spine::1/64 dev up$spine
END
        ip -n spine$spine -batch - <<END
link set down$leaf up
addr add 10.9.$leaf$spine.2/24 dev down$leaf
addr add fd09:$leaf$spine::2/64 dev down$leaf
route add 10.$leaf.0.0/24 via 10.9.$leaf$spine.1
route add fd0$leaf::/64 via fd09:$leaf$spine::1
END
    done
    ip -n leaf$leaf -batch - <<END
link set host up
addr add 10.$leaf.0.1/24 dev host
addr add fd0$leaf::1/64 dev host
route add 10.$other.0.0/24 nexthop via 10.9.${leaf}1.2 nexthop via 10.9.${leaf}2.2
route add fd0$other::/64 nexthop via fd09:${leaf}1::2 nexthop via fd09:${leaf}2::2
END
    rdma link add rxe_p$leaf type rxe netdev p$leaf
done
"#;

const TEAR_DOWN: &str = "
for leaf in 1 2; do rdma link del rxe_p$leaf; ip link del p$leaf; done
for router in leaf1 leaf2 spine1 spine2; do ip netns del $router; done
";

struct Fabric;

impl Drop for Fabric {
    fn drop(&mut self) {
        let _ = Ran::of(tool("bash -c").arg(TEAR_DOWN));
    }
}

/// The two hosts, and the second spine as each of them sees it.
#[derive(Clone, Copy)]
struct Family {
    hosts: [&'static str; 2],
    spine: [&'static str; 2],
}

const V4: Family = Family { hosts: ["10.1.0.2", "10.2.0.2"], spine: ["10.9.12.2", "10.9.22.2"] };
const V6: Family = Family { hosts: ["fd01::2", "fd02::2"], spine: ["fd09:12::2", "fd09:22::2"] };
const THERE: usize = 0;
const BACK: usize = 1;

impl Family {
    fn probe(self, options: &str) -> Ran {
        let [own, peer] = self.hosts;
        rocemark(&format!("probe {peer} --from {own} --format json {options}"))
    }

    /// The fault is found in these directions and no other, on some paths, and its spine is named.
    #[track_caller]
    fn finds(self, options: &str, id: &str, directions: &[usize]) -> Ran {
        let ran = self.probe(options).exits(1);
        let records = ran.records();
        let findings = records.all(json!({"type": "finding"}));
        assert_eq!(findings.len(), directions.len(), "{findings:?}");
        for &direction in directions {
            let from = format!("{} ", self.hosts[direction]);
            let is_its =
                |finding: &&&Value| finding["subject"].as_str().unwrap().starts_with(&from);
            let finding = findings.iter().find(is_its).unwrap();
            assert_has(finding, json!({"id": id, "status": "fail"}));
            assert!(
                finding["message"].as_str().unwrap().ends_with(self.spine[direction]),
                "{finding}"
            );
        }
        ran
    }
}

fn in_spine(hook: &str, rules: &str) {
    sh(&format!(
        "ip netns exec spine2 nft 'flush ruleset; table inet t {{ chain c {{ type filter hook {hook} priority 0; {rules}; }}; }}'"
    ));
}

#[test]
fn each_fault_of_a_spine_is_found_in_its_direction_and_the_spine_is_named() {
    const FEW: &str = "--paths 24 --rounds 4";
    set_up();
    let _fabric = Fabric;
    sh(SET_UP);
    V4.probe(FEW).exits(1).records().assert_finding("unreachable", "fail", &[]);
    let responder = Running::start(&mut tool("rocemark probe serve --listen 10.2.0.2,fd02::2"));
    wait_until("the responder", || responder.so_far().err.matches("answering probes").count() == 2);
    sh("for n in 1 2 3; do head -c 1200 /dev/urandom > /dev/udp/10.2.0.2/14791; done");

    for family in [V4, V6] {
        let records = family.probe(FEW).ok().records();
        assert_eq!(records.faults(), [""; 0]);
        for src in family.hosts {
            for (dscp, size) in [(26, 64), (26, 4096), (48, 64)] {
                let sound = json!({"src": src, "dscp": dscp, "dscp_arrived": dscp, "size": size, "sent": 4, "lost": 0});
                assert_eq!(records.all(sound).len(), 24);
            }
        }
    }
    // The verbs kprobe would make DSCP 10 the policy's 26.
    let rewriting = Running::run("--rdma --mode rewrite");
    let table = rocemark("probe 10.2.0.2 --from 10.1.0.2 --dscp 10 --rounds 1").ok().out;
    assert!(table.contains("ARRIVED") && table.contains("cannot prove"), "{table}");
    drop(rewriting.stop());

    in_spine("forward", "ip dscp 26 ip dscp set 0; iifname down2 ip6 dscp 26 ip6 dscp set 0");
    let remarked = V4.finds(FEW, "remarked", &[THERE, BACK]);
    V6.finds(FEW, "remarked", &[BACK]);
    let dir = Dir::new();
    let causes =
        rocemark(&format!("why {} --format json", dir.write("paths.json", remarked.out))).records();
    assert_eq!(
        causes.all(json!({"type": "cause", "id": "remarked", "node": V4.spine[THERE]})).len(),
        1
    );

    let mut agent = Running::run("--quiet --listen 9481 --probe 10.2.0.2 --probe-from 10.1.0.2");
    agent.wait_for_record(json!({"type": "episode", "id": "remarked"}));
    let (_, metrics) = get("127.0.0.1:9481", "/metrics").unwrap();
    assert!(metric(&metrics, "rocemark_probe_bad_paths", "src=\"10.1.0.2\"") > 0.0);
    drop(agent.stop());

    in_spine("forward", "iifname down1 ip ecn set not-ect; ip6 ecn set not-ect");
    V4.finds(FEW, "ecn-cleared", &[THERE]);
    V6.finds(FEW, "ecn-cleared", &[THERE, BACK]);

    in_spine("forward", "iifname down2 udp dport 4791 drop");
    V4.finds(FEW, "path-loss", &[BACK]);

    // A switch drops a frame that is too long without a word.
    in_spine("output", "icmp type destination-unreachable drop; icmpv6 type packet-too-big drop");
    sh("ip -n spine2 link set down2 mtu 1500");
    for family in [V4, V6] {
        family.finds("--paths 24 --rounds 8", "path-mtu", &[THERE, BACK]);
    }
    sh("ip -n spine2 link set down2 mtu 4200; tc -n spine2 qdisc add dev down2 root netem loss 2%");
    V4.finds("", "path-loss", &[THERE]);
    V6.finds("", "path-loss", &[THERE]);
    drop(responder.stop());
}
