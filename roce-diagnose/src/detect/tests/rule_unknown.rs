use roce_model::host::{Owner, Pod, Tenant};

use super::*;

pub fn cases() -> Vec<Case> {
    let pod = |namespace: &str| {
        let qp = queue_pair(0);
        let tenant = Tenant::Pod(Pod { namespace: Some(namespace.into()), ..Pod::default() });
        QueuePair { owner: Owner { tenant, ..Owner::clone(&qp.owner) }.into(), ..qp }
    };
    let rule = |more| policy(&format!("[[rule]]\nnamespace = 'a'\ndscp = 34\n{more}"));
    vec![
        fires("its labels are not known", (pod("a"), rule("label = 'a=b'")), Unknown, JOB)
            .saying("rule 1"),
        silent("its namespace rules it out", (pod("b"), rule("label = 'a=b'"))),
        silent("the rule is for TCP", (pod("a"), rule("label = 'a=b'\nprotocol = 'tcp'"))),
        silent("a known job in the wrong class is `mismarked`", (pod("a"), rule(""))),
    ]
}
