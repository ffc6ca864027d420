//! Writes a report's charts into a folder, for `--charts`.

use std::fs;
use std::path::Path;

use ssdrig_model::text::{counted, printable};
use ssdrig_report::{Reportable, svg};

use crate::exit::Failure;
use crate::output::refuse_to_overwrite_drive;
use crate::stderr;

/// Writes each chart of `report` as an SVG file. The files are numbered in the order of the page.
pub fn write_charts(report: &dyn Reportable, folder: &Path) -> Result<(), Failure> {
    let charts = report.charts();
    if charts.is_empty() {
        stderr::line(format_args!("{} has no charts.", printable(&report.title())));
        return Ok(());
    }

    let digits = charts.len().to_string().len().max(2);
    let mut files = Vec::new();
    for (number, chart) in (1..).zip(&charts) {
        let path = folder.join(format!("{number:0digits$}-{}.svg", svg::file_stem(chart)));
        refuse_to_overwrite_drive(&path)?;
        files.push((path, chart));
    }

    fs::create_dir_all(folder).map_err(|error| {
        Failure::usage(format!("cannot make the folder {}: {error}", folder.display()))
    })?;
    for (path, chart) in files {
        fs::write(&path, svg::file(chart))
            .map_err(|error| Failure::rig(format!("cannot write {}: {error}", path.display())))?;
    }
    stderr::line(format_args!("Wrote {} to {}", counted(charts.len(), "chart"), folder.display()));
    Ok(())
}
