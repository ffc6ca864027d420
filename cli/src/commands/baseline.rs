//! `baseline` names the runs that a plan's gates (its pass-or-fail limits) compare new results
//! with. It works with or without a coordinator.

use serde_json::json;
use ssdrig_model::ids::RunId;
use ssdrig_model::text::printable;
use ssdrig_proto::v1;
use ssdrig_report::lists::Listing;
use ssdrig_report::{Column, display};

use crate::args::{BaselineCommand, LabCommandArgs};
use crate::client::{Client, Whose};
use crate::exit::{Exit, Failure};
use crate::output::Output;

pub async fn baseline(
    args: LabCommandArgs<BaselineCommand>,
    output: Output,
) -> Result<Exit, Failure> {
    let client = Client::for_lab(&args.lab).await?;
    match args.command {
        BaselineCommand::Pin { name, run } => {
            let id = client.resolve(run, Whose::Own).await?;
            set(&client, &name, Some(id), output).await
        }
        BaselineCommand::Unpin { name } => set(&client, &name, None, output).await,
        BaselineCommand::List => list(&client, output).await,
    }
}

/// Pins the baseline `name` to the run `new_id`, or unpins it if that is `None`.
async fn set(
    client: &Client,
    name: &str,
    new_id: Option<RunId>,
    output: Output,
) -> Result<Exit, Failure> {
    let previous = client.baselines().await?.into_iter().find(|baseline| baseline.name == name);
    let request = v1::PinBaselineRequest { name: name.to_owned(), run: new_id.map(|id| id.0) };
    client.connection.runs().pin_baseline(request).await?;

    let mut text = match new_id {
        Some(id) => {
            let run = client.read_run(id).await?;
            let plan = printable(&run.header.outline.name);
            let status = display::run_status_name(run.state(), run.outcome());
            format!("Run {id} ({plan}, {status}) is the baseline {name}.\n")
        }
        None => format!("The baseline {name} is unpinned.\n"),
    };
    if let Some(previous) = previous
        && new_id != Some(RunId(previous.run))
    {
        text += &format!("It was run {}, which pruning may now delete.\n", previous.run);
    }
    output.print(text, json!({"name": name, "run": new_id.map(|id| id.to_string())}))
}

async fn list(client: &Client, output: Output) -> Result<Exit, Failure> {
    let mut items = Vec::new();
    for v1::Baseline { name, run } in client.baselines().await? {
        let json = json!({"name": name, "run": run.to_string()});
        items.push((vec![name, run.to_string()], json));
    }
    let columns = [Column::text("baseline"), Column::figures("run")];
    let if_empty = "No baselines yet. Pin one with: ssdrig baseline pin NAME RUN";
    output.print_listing(Listing::new("baselines", &columns, items, if_empty))
}
