//! `check manifest` for what a job's owner has: a Pod, a Job, an MPIJob or a PyTorchJob.

use crate::support::*;

const TENANTS: &str = "[[rule]]\nname = 'urgent'\nnamespace = 'a'\nlabel = 'tier=urgent'\ndscp = 34\n\
                       [[rule]]\nname = 'a'\nnamespace = 'a'\ndscp = 18\n\
                       [[rule]]\npartition = 'a'\ndscp = 10\n[host]\npfc = [1, 2, 3, 4]\n";

fn template(command: &[&str], variables: Value) -> Value {
    let variables = variables.as_object().unwrap().iter();
    let env: Vec<Value> =
        variables.map(|(name, value)| json!({"name": name, "value": value})).collect();
    json!({
        "metadata": {"annotations": {"k8s.v1.cni.cncf.io/networks": "rail0"}},
        "spec": {"containers": [
            {"name": "proxy", "image": "example.com/proxy"},
            {
                "name": "main", "image": "example.com/train", "command": command, "env": env,
                "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}},
                "resources": {"limits": {"nvidia.com/gpu": 8, "rdma/rail0": 1}},
            },
        ]},
    })
}

fn workload(kind: &str, mut template: Value) -> Value {
    let metadata = json!({"name": "train", "namespace": "a"});
    let spec = match kind {
        "Pod" => {
            template["kind"] = kind.into();
            template["metadata"]["name"] = "train".into();
            template["metadata"]["namespace"] = "a".into();
            return template;
        }
        "Job" => json!({"template": template}),
        "PyTorchJob" => {
            json!({"pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": template}}})
        }
        _ => json!({"mpiReplicaSpecs": {"Worker": {"replicas": 2, "template": template}}}),
    };
    json!({"apiVersion": "kubeflow.org/v2beta1", "kind": kind, "metadata": metadata, "spec": spec})
}

fn check(workload: &Value, policy: &str) -> Records {
    let dir = Dir::new();
    let (file, policy) =
        (dir.write("job.yaml", workload.to_string()), dir.write("policy.toml", policy));
    rocemark(&format!("check manifest {file} --policy {policy} --format json")).records()
}

fn python(variables: Value) -> Value {
    template(&["python", "train.py"], variables)
}

#[test]
fn each_kind_is_told_its_class() {
    let rewrite = format!("mode = 'rewrite'\n{TENANTS}");
    for kind in ["Pod", "Job", "PyTorchJob", "MPIJob"] {
        let mut pod = python(json!({}));
        let found = check(&workload(kind, pod.clone()), &rewrite);
        found.assert_finding("pod-class", "pass", &[kind, "DSCP 18"]);
        found.assert_finding("nccl-class", "pass", &["DSCP 18", "verbs kprobe"]);
        assert_eq!(found.faults(), [""; 0]);

        pod["metadata"]["labels"] = json!({"tier": "urgent"});
        let mut urgent = workload(kind, pod);
        check(&urgent, &rewrite).assert_finding("pod-class", "pass", &["urgent", "DSCP 34"]);
        urgent["metadata"]["namespace"] = "b".into();
        check(&urgent, &rewrite).assert_finding("pod-class", "pass", &["no rule", "DSCP 26"]);
        urgent["metadata"]["namespace"] = Value::Null;
        let found = check(&urgent, &rewrite);
        assert_eq!(found.all(json!({"id": "pod-class", "status": "unknown"})).len(), 2);
        assert!(found.all(json!({"id": "nccl-class"})).is_empty());
    }
}

#[test]
fn the_first_rule_for_its_roce_counts() {
    let rules = "[[rule]]\nname = 'own'\nnamespace = 'a'\nprotocol = 'roce'\ndscp = 34\n\
                 [[rule]]\nname = 'rest'\nnamespace = '*'\ndscp = 18\n[host]\npfc = [2, 3, 4]";
    let mut pod = workload("Pod", python(json!({"NCCL_IB_TC": "138"})));
    let found = check(&pod, rules);
    found.assert_finding("nccl-class", "pass", &["DSCP 34"]);
    found.assert_finding("pod-class", "pass", &["rest", "DSCP 18 for TCP"]);
    pod["metadata"]["annotations"] = json!({});
    check(&pod, rules).assert_finding("pod-class", "unknown", &["rest", "no socket"]);
}

#[test]
fn a_placeholder_is_no_namespace_and_no_label() {
    let rules = "[[rule]]\nnamespace = 'b'\ndscp = 34\n[[rule]]\nlabel = 'tier=low'\ndscp = 18";
    let statuses = |namespace: &str, tier: &str| {
        let mut pod = workload("Pod", python(json!({})));
        pod["metadata"]["namespace"] = namespace.into();
        pod["metadata"]["labels"] = json!({"tier": tier});
        let found = check(&pod, rules);
        json!(
            found
                .all(json!({"id": "pod-class"}))
                .iter()
                .map(|it| &it["status"])
                .collect::<Vec<_>>()
        )
    };
    for namespace in ["${NAMESPACE}", "{{ .Release.Namespace }}", ""] {
        assert_eq!(statuses(namespace, "low"), json!(["unknown", "unknown"]), "{namespace}");
    }
    assert_eq!(statuses("a", "${TIER}"), json!(["unknown"]));
    assert_eq!(statuses("a", "low"), json!(["pass"]));
}

#[test]
fn what_goes_past_the_probe_or_by_cgroup_is_unknown() {
    let ucx = |script| workload("Pod", template(&["sh", "-c", script], json!({"UCX_TLS": "rc"})));
    let unseen = ucx("export UCX_IB_TRAFFIC_CLASS=$TC; python a");
    check(&unseen, "mode = 'rewrite'").assert_finding("ucx-class", "unknown", &["not shown"]);
    let found = check(&ucx("python a"), &format!("mode = 'rewrite'\n{TENANTS}"));
    found.assert_finding("ucx-class", "unknown", &["NRI"]);
    for cgroup in ["/kube*", "/kubepods/burstable"] {
        let found = check(&ucx("python a"), &format!("[[rule]]\ncgroup = '{cgroup}'\ndscp = 26"));
        found.assert_finding("pod-class", "unknown", &["asks for a cgroup"]);
    }
}

#[test]
fn variables_are_judged_by_the_pods_own_rule() {
    let with = |tos: &str| workload("Job", python(json!({"NCCL_IB_TC": tos})));
    assert_eq!(check(&with("74"), TENANTS).faults(), [""; 0]);
    check(&with("138"), TENANTS).assert_finding("nccl-class", "fail", &["DSCP 34", "says DSCP 18"]);
    check(&with("138"), &format!("mode = 'fill'\n{TENANTS}")).assert_finding(
        "nccl-class",
        "fail",
        &[],
    );
    let rewritten = check(&with("138"), &format!("mode = 'rewrite'\n{TENANTS}"));
    rewritten.assert_finding("nccl-class", "warn", &["DSCP 18", "corrects 138"]);
}

#[test]
fn what_the_manifest_does_not_show_is_unknown() {
    let status = |pod: Value| {
        check(&workload("Pod", pod), "[roce]").one(json!({"id": "nccl-class"}))["status"].clone()
    };
    let shell = |script| template(&["bash", "-c", script], json!({}));
    assert_eq!(status(python(json!({}))), "fail");
    assert_eq!(status(shell("echo NCCL_IB_TC=106; python train.py")), "fail");
    assert_eq!(status(shell("export NCCL_IB_TC=106\ntorchrun train.py")), "pass");
    assert_eq!(status(shell("NCCL_IB_TC=$TC torchrun train.py")), "unknown");
    for (script, expected) in [
        ("NCCL_IB_TC=106\ntorchrun a", "fail"),
        ("NCCL_IB_TC=106\nexport NCCL_IB_TC\ntorchrun a", "pass"),
        ("set -ea\nNCCL_IB_TC=106\ntorchrun a", "pass"),
        ("NCCL_IB_TC=106 torchrun a", "pass"),
        ("env NCCL_IB_TC=106 torchrun a", "pass"),
        ("export NCCL_IB_TC=106; unset NCCL_IB_TC; torchrun a", "unknown"),
        ("NCCL_IB_TC=0 torchrun a; NCCL_IB_TC=106 torchrun b", "unknown"),
        (
            "if [ $1 ]; then export NCCL_IB_DISABLE=1; else export NCCL_IB_TC=106; fi; python",
            "unknown",
        ),
        ("cat > /etc/nccl.conf <<END\nNCCL_IB_TC=106\nEND\ntorchrun a", "unknown"),
        ("export $(cat settings); torchrun a", "unknown"),
        ("[ -n \"$X\" ] && export NCCL_IB_TC=106; torchrun a", "unknown"),
        ("cd /work && export NCCL_IB_TC=106 && torchrun a", "pass"),
        ("NCCL_IB_TC=106 python prepare.py; torchrun a", "unknown"),
        ("NCCL_IB_TC=106 pip install b; torchrun a", "unknown"),
        ("rocemark exec -- torchrun a", "unknown"),
        ("/workspace/entrypoint", "unknown"),
        ("sleep infinity", "unknown"),
    ] {
        assert_eq!(status(shell(script)), expected, "{script}");
    }
    let unexported = ["sh", "-c", "NCCL_IB_TC=106; torchrun a"];
    assert_eq!(status(template(&unexported, json!({"log.level": "info"}))), "fail");
    assert_eq!(status(python(json!({"NCCL_CONF_FILE": "/config/a"}))), "unknown");
    assert_eq!(status(template(&["bash", "/work/run.sh"], json!({}))), "unknown");
    assert_eq!(status(python(json!({"NCCL_IB_TC": null}))), "unknown");
    let mut from_map = python(json!({}));
    from_map["spec"]["containers"][1]["envFrom"] = json!([{"configMapRef": {"name": "nccl"}}]);
    assert_eq!(status(from_map), "unknown");

    let by_controller = "[[rule]]\nlabel = 'training.kubeflow.org/job-name=train'\ndscp = 26";
    check(&workload("PyTorchJob", python(json!({}))), by_controller).assert_finding(
        "pod-class",
        "unknown",
        &["controller"],
    );
}

#[test]
fn mpi_ranks_have_what_the_launcher_passes_on() {
    let finding = |line: &str, of_launcher: Value, of_worker: Value| {
        let mut job = workload("MPIJob", template(&["/usr/sbin/sshd", "-De"], of_worker));
        let launcher = template(&["sh", "-c", line], of_launcher)["spec"]["containers"][1].clone();
        job["spec"]["mpiReplicaSpecs"]["Launcher"] =
            json!({"template": {"spec": {"containers": [launcher]}}});
        check(&job, "[roce]").one(json!({"id": "nccl-class"})).clone()
    };
    let status =
        |line, of_launcher, of_worker| finding(line, of_launcher, of_worker)["status"].clone();
    let (none, class) = (|| json!({}), || json!({"NCCL_IB_TC": "106"}));
    assert_eq!(status("mpirun -x NCCL_IB_DISABLE=0 python train.py", none(), none()), "fail");
    assert_eq!(status("mpirun -x NCCL_IB_TC=106 python train.py", none(), none()), "pass");
    assert_eq!(status("mpirun -x NCCL_IB_TC python train.py", class(), none()), "pass");
    assert_eq!(status("mpirun python train.py", class(), none()), "fail");
    assert_eq!(status("mpirun python train.py", none(), class()), "unknown");
    assert_eq!(status("mpirun $ARGUMENTS python train.py", none(), none()), "unknown");
    assert_eq!(status("/launch", none(), none()), "unknown");
    for (line, expected) in [
        ("/bin/bash << 'EOF'\nmpirun -x NCCL_DEBUG=INFO \\\n python a && sleep 5\nEOF\n", "fail"),
        ("mpirun --x NCCL_IB_TC=106 a; mpirun hostname", "pass"),
        ("mpirun -np 16 env NCCL_IB_TC=106 a", "pass"),
        ("mpirun bash -c 'export NCCL_IB_TC=106; a'", "unknown"),
        ("mpirun -mca mca_base_env_list 'NCCL_DEBUG=INFO;NCCL_IB_TC=106' a", "unknown"),
        ("mpirun -x NCCL_IB_TC=0 a; mpirun -x NCCL_IB_TC=106 b", "unknown"),
    ] {
        assert_eq!(status(line, none(), none()), expected, "{line}");
    }
    assert_eq!(finding("mpirun a", none(), none())["fix"], "give mpirun `-x NCCL_IB_TC=106`");
}

#[test]
fn each_container_is_judged_by_what_it_shows_of_nccl() {
    let of = |containers: Value| {
        let pod = json!({"spec": {"hostNetwork": true, "containers": containers}});
        let found = check(&workload("Pod", pod), "[[rule]]\nnamespace = 'b'\ndscp = 26");
        json!(
            found
                .all(json!({"id": "nccl-class"}))
                .iter()
                .map(|it| &it["status"])
                .collect::<Vec<_>>()
        )
    };
    let asking = |resource: &str, command: &[&str]| json!({"name": "a", "command": command, "resources": {"limits": {resource: 1}}});
    let with_class = |tos| json!({"name": tos, "command": ["python"], "env": [{"name": "NCCL_IB_TC", "value": tos}]});
    assert_eq!(
        of(json!([{"name": "proxy"}, with_class("106"), with_class("0")])),
        json!(["pass", "fail"])
    );
    for resource in ["intel.com/intel_sriov_netdevice", "example.com/coprocessor", "nvidia.com/gpu"]
    {
        assert_eq!(of(json!([asking(resource, &["python"])])), json!([]), "{resource}");
    }
    assert_eq!(of(json!([asking("rdma/hca", &["python"])])), json!(["unknown"]));
    assert_eq!(of(json!([asking("nvidia.com/gpu", &["torchrun", "--nnodes=4"])])), json!(["fail"]));
    assert_eq!(of(json!([asking("nvidia.com/gpu", &["torchrun", "--nnodes", "1"])])), json!([]));
    let mut privileged = asking("nvidia.com/gpu", &["python"]);
    privileged["securityContext"] = json!({"privileged": true});
    assert_eq!(of(json!([privileged])), json!(["fail"]));
}

#[test]
fn a_pod_is_told_what_it_lacks_and_a_web_server_is_not() {
    let without = |change: fn(&mut Value)| {
        let mut pod = python(json!({"NCCL_IB_TC": "106"}));
        change(&mut pod);
        check(&workload("PyTorchJob", pod), "[roce]")
    };
    without(|pod| pod["spec"]["containers"][1]["securityContext"] = json!({})).assert_finding(
        "locked-memory",
        "warn",
        &["IPC_LOCK"],
    );
    without(|pod| pod["metadata"] = json!({})).assert_finding("pod-rdma", "warn", &["no network"]);
    without(|pod| {
        pod["metadata"] = json!({});
        pod["spec"]["containers"][1]["resources"] = json!({"limits": {"nvidia.com/gpu": 8}});
    })
    .assert_finding("pod-rdma", "warn", &["no RDMA device"]);

    let web = workload("Pod", json!({"spec": {"containers": [{"name": "web", "image": "web"}]}}));
    let found = check(&web, &format!("mode = 'rewrite'\n{TENANTS}"));
    found.assert_finding("pod-class", "pass", &["DSCP 18"]);
    assert_eq!(found.all(json!({"type": "finding"})).len(), 1);
}
