//! The verbs kprobe's parser and rules, against the kernel's headers. The guest has the kprobes.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use roce_common::key::{Addresses, Direction, FlowKey, Scope};
use roce_common::packet::{Class, Packet, ROCE_PORT};
use roce_common::verbs::request::{Path, Request, from_ioctl, from_write};
use roce_common::verbs::ruling::rule_on;
use roce_common::verbs::uapi::{command, *};
use roce_common::verdict::{Ruleset, UnknownSender};
use roce_model::policy::{Compiled, Mode, Policy, PortNames};

use crate::support::mlx5;
use crate::support::*;

const PEER: [u64; 2] = [0, u64::from_le_bytes([0, 0, 0xff, 0xff, 10, 0, 0, 2])];

fn seeded(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(4791);
    TestRunner::new(Config { cases, rng_seed, failure_persistence: None, ..Config::default() })
}

fn run_c(source: &str) -> Ran {
    let dir = Dir::new();
    sh(&format!("gcc -Wall -Wextra -Werror -o {} {source}", dir.path("program")));
    Ran::of(&mut tool(&dir.path("program"))).ok()
}

#[test]
fn every_number_is_that_of_the_uapi_headers() {
    macro_rules! pairs {
        ($($ours:expr => $theirs:literal,)*) => { [$(($ours as u64, $theirs)),*] };
    }
    let pairs = pairs! {
        VERBS_IOCTL => "RDMA_VERBS_IOCTL",
        ioctl::SIZE => "SIZE(ioctl_hdr)",
        ioctl::LENGTH => "AT(ioctl_hdr, length)",
        ioctl::OBJECT => "AT(ioctl_hdr, object_id)",
        ioctl::METHOD => "AT(ioctl_hdr, method_id)",
        ioctl::ATTRIBUTES => "AT(ioctl_hdr, num_attrs)",
        ioctl::RESERVED1 => "AT(ioctl_hdr, reserved1)",
        ioctl::DRIVER => "AT(ioctl_hdr, driver_id)",
        ioctl::RESERVED2 => "AT(ioctl_hdr, reserved2)",
        attribute::SIZE => "SIZE(attr)",
        attribute::ID => "AT(attr, attr_id)",
        attribute::LEN => "AT(attr, len)",
        attribute::FLAGS => "AT(attr, flags)",
        attribute::RESERVED => "AT(attr, attr_data)",
        attribute::DATA => "AT(attr, data)",
        attribute::KNOWN_FLAGS => "UVERBS_ATTR_F_MANDATORY | UVERBS_ATTR_F_VALID_OUTPUT",
        device::OBJECT => "UVERBS_OBJECT_DEVICE",
        device::INVOKE_WRITE => "UVERBS_METHOD_INVOKE_WRITE",
        device::CORE_IN => "UVERBS_ATTR_CORE_IN",
        device::CORE_OUT => "UVERBS_ATTR_CORE_OUT",
        device::WRITE_CMD => "UVERBS_ATTR_WRITE_CMD",
        device::DRIVER_IN => "UVERBS_ATTR_UHW_IN",
        device::DRIVER_OUT => "UVERBS_ATTR_UHW_OUT",
        qp::OBJECT => "UVERBS_OBJECT_QP",
        qp::CREATE => "UVERBS_METHOD_QP_CREATE",
        qp::CREATE_HANDLE => "UVERBS_ATTR_CREATE_QP_HANDLE",
        qp::CREATE_NUMBER => "UVERBS_ATTR_CREATE_QP_RESP_QP_NUM",
        qp::DESTROY => "UVERBS_METHOD_QP_DESTROY",
        qp::DESTROY_HANDLE => "UVERBS_ATTR_DESTROY_QP_HANDLE",
        devx::DRIVER => "RDMA_DRIVER_MLX5",
        devx::OBJECT => "MLX5_IB_OBJECT_DEVX_OBJ",
        devx::DESTROY => "MLX5_IB_METHOD_DEVX_OBJ_DESTROY",
        devx::DESTROY_HANDLE => "MLX5_IB_ATTR_DEVX_OBJ_DESTROY_HANDLE",
        devx::MODIFY => "MLX5_IB_METHOD_DEVX_OBJ_MODIFY",
        devx::MODIFY_HANDLE => "MLX5_IB_ATTR_DEVX_OBJ_MODIFY_HANDLE",
        devx::MODIFY_COMMAND => "MLX5_IB_ATTR_DEVX_OBJ_MODIFY_CMD_IN",
        write::SIZE => "SIZE(cmd_hdr)",
        write::COMMAND => "AT(cmd_hdr, command)",
        write::IN_WORDS => "AT(cmd_hdr, in_words)",
        write::OUT_WORDS => "AT(cmd_hdr, out_words)",
        extended::SIZE => "SIZE(ex_cmd_hdr)",
        extended::RESPONSE => "AT(ex_cmd_hdr, response)",
        extended::DRIVER_IN_WORDS => "AT(ex_cmd_hdr, provider_in_words)",
        extended::DRIVER_OUT_WORDS => "AT(ex_cmd_hdr, provider_out_words)",
        extended::RESERVED => "AT(ex_cmd_hdr, cmd_hdr_reserved)",
        command::EXTENDED => "IB_USER_VERBS_CMD_FLAG_EXTENDED",
        command::CREATE_AH => "IB_USER_VERBS_CMD_CREATE_AH",
        command::CREATE_QP => "IB_USER_VERBS_CMD_CREATE_QP",
        command::CREATE_QP => "IB_USER_VERBS_EX_CMD_CREATE_QP",
        command::MODIFY_QP => "IB_USER_VERBS_CMD_MODIFY_QP",
        command::MODIFY_QP => "IB_USER_VERBS_EX_CMD_MODIFY_QP",
        command::DESTROY_QP => "IB_USER_VERBS_CMD_DESTROY_QP",
        modify_qp::SIZE => "SIZE(modify_qp)",
        modify_qp::EXTENDED_SIZE => "SIZE(ex_modify_qp)",
        modify_qp::GID => "AT(modify_qp, dest.dgid)",
        modify_qp::FLOW_LABEL => "AT(modify_qp, dest.flow_label)",
        modify_qp::TRAFFIC_CLASS => "AT(modify_qp, dest.traffic_class)",
        modify_qp::TRAFFIC_CLASS => "AT(ex_modify_qp, base.dest.traffic_class)",
        modify_qp::SERVICE_LEVEL => "AT(modify_qp, dest.sl)",
        modify_qp::IS_GLOBAL => "AT(modify_qp, dest.is_global)",
        modify_qp::PORT => "AT(modify_qp, dest.port_num)",
        modify_qp::HANDLE => "AT(modify_qp, qp_handle)",
        modify_qp::MASK => "AT(modify_qp, attr_mask)",
        modify_qp::PEER_QP => "AT(modify_qp, dest_qp_num)",
        modify_qp::GID_INDEX => "AT(modify_qp, dest.sgid_index)",
        modify_qp::STATE => "AT(modify_qp, qp_state)",
        modify_qp::READY_TO_RECEIVE => "IBV_QPS_RTR",
        modify_qp::HAS_STATE => "IBV_QP_STATE",
        modify_qp::HAS_PATH => "IBV_QP_AV",
        modify_qp::HAS_PEER_QP => "IBV_QP_DEST_QPN",
        modify_qp::HAS_RATE_LIMIT => "IBV_QP_RATE_LIMIT",
        create_ah::SIZE => "SIZE(create_ah)",
        create_ah::RESPONSE_SIZE => "SIZE(create_ah_resp)",
        create_ah::GID => "AT(create_ah, attr.grh.dgid)",
        create_ah::FLOW_LABEL => "AT(create_ah, attr.grh.flow_label)",
        create_ah::TRAFFIC_CLASS => "AT(create_ah, attr.grh.traffic_class)",
        create_ah::SERVICE_LEVEL => "AT(create_ah, attr.sl)",
        create_ah::IS_GLOBAL => "AT(create_ah, attr.is_global)",
        create_ah::PORT => "AT(create_ah, attr.port_num)",
        created_qp::HANDLE => "AT(create_qp_resp, qp_handle)",
        created_qp::NUMBER => "AT(create_qp_resp, qpn)",
        destroy_qp::SIZE => "SIZE(destroy_qp)",
        destroy_qp::HANDLE => "AT(destroy_qp, qp_handle)",
    };
    let headers = [
        "stddef",
        "infiniband/verbs",
        "rdma/ib_user_ioctl_cmds",
        "rdma/mlx5_user_ioctl_cmds",
        "rdma/rdma_user_ioctl_cmds",
    ];
    let mut source = headers.map(|name| format!("#include <{name}.h>\n")).concat();
    source += "#define SIZE(name) sizeof(struct ib_uverbs_##name)\n\
               #define AT(name, field) offsetof(struct ib_uverbs_##name, field)\n";
    for (ours, theirs) in pairs {
        source += &format!("_Static_assert(({theirs}) == {ours}, \"{theirs}\");\n");
    }
    let dir = Dir::new();
    run_c(&dir.write("numbers.c", source + "int main(void) {}"));
}

#[derive(Clone, Debug, serde::Deserialize)]
struct Case {
    name: String,
    is_ioctl: bool,
    number: u64,
    class_at: i64,
    label_at: i64,
    memory: Vec<u8>,
}

impl Case {
    fn all() -> Vec<Self> {
        let printed = run_c(&project("tests/guest/programs/requests.c").display().to_string());
        printed.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn parse(&self) -> Option<Request> {
        let mut request = Request::Destroy { handle: 0 };
        if self.is_ioctl {
            from_ioctl(&self.memory[..], self.number as u32, 0, &mut request)?;
        } else {
            from_write(&self.memory[..], 0, self.number, &mut request)?;
        }
        Some(request)
    }
}

#[test]
fn only_sound_requests_have_a_byte_to_correct() {
    for case in Case::all() {
        let request = case.parse();
        let tos_at = request.and_then(|request| request.tos_at());
        assert_eq!(tos_at, u64::try_from(case.class_at).ok(), "{}", case.name);
        let label_at = request.and_then(|request| request.flow_label_at());
        assert_eq!(label_at, u64::try_from(case.label_at).ok(), "{}", case.name);
        let path = Path { peer_gid: PEER, flow_label: 0x12345, tos: 1, port: 1, ..Path::default() };
        match request {
            Some(Request::Connect { handle, path: found, .. }) => {
                let peer_qp = if case.name.starts_with("no peer") { 0 } else { 0x4321 };
                let path =
                    Path { peer_qp, gid_index: 1, is_first: label_at.is_some().into(), ..path };
                assert_eq!((handle, found), (7, path), "{}", case.name);
            }
            Some(Request::AddressHandle { path: found, .. }) => assert_eq!(found, path),
            _ => {}
        }
    }
}

#[test]
fn a_damaged_request_never_points_at_another_byte() {
    let mut sound = Case::all();
    sound.retain(|case| case.class_at >= 0);
    let damage = prop::collection::vec((0..400usize, any::<u8>()), 1..4);
    let cases = (prop::sample::select(sound), damage);
    let outcome = seeded(20_000).run(&cases, |(mut case, damage)| {
        damage.into_iter().for_each(|(at, byte)| case.memory[at] = byte);
        let Some((request, at)) = case.parse().and_then(|found| Some((found, found.tos_at()?)))
        else {
            return Ok(());
        };
        // Whatever it takes for the class is the class, and correcting it changes nothing else.
        let path = *request.path().unwrap();
        prop_assert_eq!(case.memory[at as usize], path.tos);
        if let Some(label_at) = request.flow_label_at().map(|at| at as usize) {
            prop_assert_eq!(&case.memory[label_at..label_at + 4], path.flow_label.to_le_bytes());
            let mut steered = case.clone();
            steered.memory[label_at..label_at + 4].copy_from_slice(&0x2bad_u32.to_le_bytes());
            let found = steered.parse().and_then(|found| found.path().copied());
            let is_moved = at != case.class_at as u64;
            let expected = Path { flow_label: 0x2bad, ..path };
            prop_assert!(is_moved || found == Some(expected));
        }
        if at == case.class_at as u64 {
            case.memory[at as usize] ^= 0xfc;
            let corrected = Path { tos: path.tos ^ 0xfc, ..path };
            prop_assert_eq!(case.parse().and_then(|found| found.path().copied()), Some(corrected));
        } else {
            prop_assert!(case.is_ioctl, "only an ioctl can name another place for its body");
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn a_devx_command_is_read_and_has_no_byte_to_correct() {
    let mut case = Case::all().pop().unwrap();
    let mut with = |opcode| {
        let context = mlx5::Context { peer_qp: 0x123456, dscp: 26, ..Default::default() };
        case.memory[256..256 + 272].copy_from_slice(&mlx5::message(opcode, 0xabcdef, context));
        case.parse()
    };
    let path = Path {
        peer_gid: PEER,
        peer_qp: 0x123456,
        flow_label: 0x54321,
        tos: 106,
        port: 1,
        ..Path::default()
    };
    let connected = with(0x503).unwrap();
    assert_eq!(connected, Request::DevxConnect { handle: 7, qp: 0xabcdef, path });
    assert_eq!((connected.tos_at(), connected.flow_label_at()), (None, None));
    assert_eq!(with(0x504), None);
    with(0x503);
    case.memory[ioctl::DRIVER] += 1;
    assert_eq!(case.parse(), None);
}

/// Wherever the probe decides, each packet that the queue pair can send gets the same from the
/// datapath, whatever its source, port and VLAN are.
#[test]
fn a_ruling_is_the_datapaths_verdict() {
    let conditions = [
        "dst = \"10.0.0.0/30\"",
        "dst = \"10.0.0.5\"",
        "dst = \"fd00::/126\"",
        "src = \"10.0.0.1\"",
        "vlan = 5",
        "port = 22",
        "port = 4791",
        "port = \"50000-50010\"",
        "src_port = \"49152-65535\"",
        "dst_port = 4790",
        "interface = \"ens1\"",
        "interface = \"ens2\"",
        "direction = \"ingress\"",
        "protocol = \"tcp\"",
        "ect = true",
    ];
    let rules = prop::collection::vec(prop::sample::subsequence(conditions.to_vec(), 1..3), 0..5);
    let packets = (any::<bool>(), 0..8u8, 0..3u8, 49_995..50_015u16, 4..7u16, any::<u8>());
    let decided = std::cell::Cell::new(0);
    let outcome =
        seeded(3000).run(&(rules, packets), |(rules, (is_v6, dst, src, port, vlan, tos))| {
            let rule = |(at, lines): (usize, &Vec<&str>)| {
                format!("[[rule]]\nname = \"{at}\"\ndscp = {at}\n{}\n", lines.join("\n"))
            };
            let text = String::from_iter(rules.iter().enumerate().map(rule));
            let Ok(policy) = Policy::parse(&format!("[roce]\nallow = [9]\n{text}"), "test") else {
                return Ok(());
            };
            let compiled = Compiled::new(&policy, |_| None).with_verbs_probe(true);
            let ruleset = Box::<Ruleset>::default();
            compiled.write(if vlan == 4 { Mode::Fill } else { Mode::Rewrite }, &ruleset);
            let v4 = |host| std::net::Ipv4Addr::new(10, 0, 0, host);
            let v6 = |host| std::net::Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, u16::from(host));
            let mut scope = Scope::of(Some(Direction::Egress)).with_vlan(vlan);
            let (addresses, gid) = if is_v6 {
                scope.0 |= Scope::IPV6;
                (Addresses::v6(v6(src), v6(dst)), v6(dst))
            } else {
                (Addresses::v4(v4(src), v4(dst)), v4(dst).to_ipv6_mapped())
            };
            let gid = u128::from_le_bytes(gid.octets());
            let path = Path { peer_gid: [gid as u64, (gid >> 64) as u64], tos, ..Path::default() };
            let names = PortNames { own: vec!["mlx5_0".into(), "ens1".into()], upper: Vec::new() };
            let of_port = compiled.rules_of_port(&names);
            let Ok(ruling) = rule_on(&ruleset, &of_port, &path, &UnknownSender) else {
                return Ok(());
            };
            let packet = Packet {
                key: FlowKey { addresses, scope, ..FlowKey::default() },
                class: Class::Roce,
                src_port: port,
                dst_port: ROCE_PORT,
                tos,
                ..Packet::default()
            };
            let matched =
                ruleset.first_match(&packet, &compiled.rules_on(Some("ens1")), &UnknownSender);
            prop_assert_eq!(
                ruling.tos,
                ruleset.judge(&packet, matched).tos_for(&packet),
                "{}",
                text
            );
            decided.set(decided.get() + 1);
            Ok(())
        });
    outcome.unwrap();
    assert!(decided.get() > 1000);
}
