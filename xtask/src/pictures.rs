//! Makes the pictures in docs/images from what the product shows of generated data.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{cargo, machine};

/// The window of `top`, in columns and rows.
const TERMINAL: [&str; 2] = ["120", "38"];
/// So many pixels of a page are shown.
const PAGE: (u32, u32) = (1100, 1560);
const CLUSTER: &str = "tests/data/busy/slow-receiver-later";

pub fn make(shell: &Shell) -> Result<()> {
    let packages = ["chromium", "fonts-dejavu-core", "imagemagick", "pngquant", "zstd"];
    machine::install_packages(shell, &packages)?;
    let rocemark = cargo::executable(shell, &["build", "--bin", "rocemark"], "rocemark")?;
    let top = cargo::test_program(shell, "picture")?;
    let (images, cluster) = ["docs/images", CLUSTER].map(|it| shell.current_dir().join(it)).into();
    let scratch = shell.create_temp_dir()?;
    let _there = shell.push_dir(scratch.path());
    let _zone = shell.push_env("TZ", "UTC");

    let drawing = cmd!(shell, "{top} {TERMINAL...} incast.pcap").read()?;
    shell.write_file("top.svg", &drawing)?;
    let size =
        |name: &str| drawing.split(&format!(" {name}=\"")).nth(1)?.split('"').next()?.parse().ok();
    let size = size("width").zip(size("height")).context("the drawing has no size")?;
    photograph(shell, "top.svg", size, &images.join("top.png"))?;

    cmd!(shell, "{rocemark} read incast.pcap --html report.html").ignore_stdout().run()?;
    photograph(shell, "report.html", PAGE, &images.join("report.png"))?;

    shell.copy_file(cluster.join("links.csv"), "links.csv")?;
    cmd!(shell, "zstd --quiet -d {cluster}/counters.csv.zst -o counters.csv").run()?;
    cmd!(shell, "{rocemark} why links.csv counters.csv --html ticket.html")
        .ignore_stdout()
        .run()?;
    photograph(shell, "ticket.html", PAGE, &images.join("ticket.png"))
}

/// The top left of `page`, in few colours. No name resolves, so that nothing can reach out.
fn photograph(shell: &Shell, page: &str, (width, height): (u32, u32), to: &Path) -> Result<()> {
    let here = shell.current_dir();
    let options = "--headless --no-sandbox --disable-gpu --disable-background-networking \
                   --hide-scrollbars --disable-lcd-text --screenshot=whole.png";
    let options = options.split_whitespace();
    // The window's own frame takes a part of its height.
    let window = format!("--window-size={width},{}", height + 200);
    let chromium = cmd!(shell, "chromium {options...} {window} --user-data-dir={here}/profile");
    let chromium = chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND");
    chromium.arg(format!("file://{}/{page}", here.display())).ignore_stderr().run()?;
    let part = format!("{width}x{height}+0+0");
    cmd!(shell, "convert whole.png -crop {part} +repage part.png").run()?;
    Ok(cmd!(shell, "pngquant --force --strip --nofs --speed 1 --output {to} 64 part.png").run()?)
}
