//! For `cargo xtask pictures`: prints `top`'s screen on a made node as SVG, and saves the demo's
//! incast with a fixed time. It takes the window's columns and rows, and the capture's name.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../support/made_node.rs"]
mod made_node;

use std::fs::File;

use made_node::MadeNode;
use ratatui::buffer::Cell;
use ratatui::style::{Color, Modifier};
use rocemark::synth::{Scenario, write_pcap};

/// In pixels: a cell of DejaVu Sans Mono at 15, and the margin.
const WIDTH: u16 = 9;
const HEIGHT: u16 = 18;
const MARGIN: u16 = 12;
const START_NS: u64 = 1_790_000_000_000_000_000;
const BACKGROUND: &str = "#16181d";

fn color(color: Color) -> &'static str {
    match color {
        Color::Red => "#f2666f",
        Color::Green => "#8cc570",
        Color::Yellow => "#e5c07b",
        Color::Blue => "#5aa2ee",
        Color::Magenta => "#c07fdc",
        Color::Cyan => "#52b8c4",
        Color::DarkGray => "#5c6370",
        _ => "#d7dae0",
    }
}

/// Terminals draw blocks and rules themselves, so that they join.
fn shapes(cell: &Cell, x: u16, y: u16) -> String {
    let rectangle = |top: u16, height: u16, fill: &str| {
        let y = y + top;
        format!(r#"<rect x="{x}" y="{y}" width="{WIDTH}" height="{height}" fill="{fill}"/>"#)
    };
    let (behind, fill) = if cell.modifier.contains(Modifier::REVERSED) {
        (rectangle(0, HEIGHT, color(cell.fg)), BACKGROUND)
    } else {
        (String::new(), color(cell.fg))
    };
    let weight = if cell.modifier.contains(Modifier::BOLD) { "bold" } else { "normal" };
    let glyph = match cell.symbol().chars().next().unwrap_or(' ') {
        ' ' => String::new(),
        '─' => rectangle(HEIGHT / 2, 1, fill),
        block @ '▁'..='█' => {
            let height = (block as u16 - '▁' as u16 + 1) * HEIGHT / 8;
            rectangle(HEIGHT - height, height, fill)
        }
        other => {
            let (y, code) = (y + 14, u32::from(other));
            format!(
                r#"<text x="{x}" y="{y}" fill="{fill}" font-weight="{weight}">&#{code};</text>"#
            )
        }
    };
    behind + &glyph
}

fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [columns, rows, capture] = &arguments[..] else { panic!("give COLUMNS ROWS CAPTURE") };
    let frames = Scenario::Incast.frames();
    let timed = frames.iter().map(|sent| (START_NS + sent.time_ns, sent.frame.build()));
    write_pcap(&mut File::create(capture).unwrap(), 65_535, timed).unwrap();

    let [columns, rows]: [u16; 2] = [columns, rows].map(|it| it.parse().unwrap());
    let mut node = MadeNode::new(8);
    node.name = "generated-node";
    node.slow_a_receiver(120, 33);
    let cells = node.cells(columns, rows, true);
    let (width, height) = (columns * WIDTH + 2 * MARGIN, rows * HEIGHT + 2 * MARGIN);
    println!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"
        font-family="DejaVu Sans Mono" font-size="15" shape-rendering="crispEdges">
        <rect width="100%" height="100%" fill="{BACKGROUND}"/>"#
    );
    for at in cells.area.positions() {
        print!("{}", shapes(&cells[at], MARGIN + at.x * WIDTH, MARGIN + at.y * HEIGHT));
    }
    println!("</svg>");
}
