//! Checks the dashboard against Grafana's own schema, which is published as TypeScript types.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::machine;

const PACKAGES: [&str; 2] = ["@grafana/schema@13.2.3", "typescript@5.9"];

pub fn check(shell: &Shell) -> Result<()> {
    let dashboard = shell.read_file("deploy/monitoring/dashboard.json")?;
    let home = shell.create_dir("target/tools/grafana")?;
    let _inside = shell.push_dir(&home);
    if !shell.path_exists("node_modules/.bin/tsc") {
        if !machine::has_program("npm") {
            machine::install_packages(shell, &["npm"])?;
        }
        eprintln!("xtask: installing {} from npm in {}", PACKAGES.join(" and "), home.display());
        cmd!(shell, "npm install --silent --ignore-scripts --prefix . {PACKAGES...}").run()?;
    }
    // As a literal, a field that the schema lacks is an error too.
    let source = format!(
        "import type {{ Dashboard }} from '@grafana/schema';\n\
         export const dashboard: Dashboard = {dashboard};\n"
    );
    shell.write_file("dashboard.ts", source)?;
    let options = ["--module", "esnext", "--moduleResolution", "bundler", "--typeRoots", "none"];
    Ok(cmd!(
        shell,
        "node_modules/.bin/tsc --noEmit --strict --skipLibCheck {options...} dashboard.ts"
    )
    .run()?)
}
