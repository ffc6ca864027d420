//! `tag` changes the tags and the note of a stored run. It works with or without a coordinator.

use serde_json::json;
use ssdrig_model::annotations::{Annotations, collect_pairs};
use ssdrig_model::text::printable;
use ssdrig_proto::v1;
use ssdrig_report::display;

use crate::args::TagArgs;
use crate::client::{Client, Whose};
use crate::exit::{Exit, Failure};
use crate::output::Output;

pub async fn tag(args: TagArgs, output: Output) -> Result<Exit, Failure> {
    let set = collect_pairs(&args.tags, "tag")?;
    let client = Client::for_lab(&args.id.lab).await?;
    let id = client.resolve(args.id.run, Whose::Own).await?;
    if client.spooled_run(id).is_some() {
        return Err(Failure::usage(format!(
            "run {id} is a local run that is still going; tag it once it has ended"
        )));
    }

    let request = v1::TagRunRequest { run: id.0, set, remove: args.remove, note: args.note };
    let response = client.connection.runs().tag_run(request).await?.into_inner();
    drop(client);

    let annotations = Annotations::from(response.annotations.unwrap_or_default());
    let mut text = format!("Run {id}");
    text += if annotations.is_empty() { " has no tags and no note.\n" } else { "\n" };
    for line in display::annotation_lines(&annotations) {
        text += &format!("{}\n", printable(&line));
    }
    let Annotations { tags, note } = annotations;
    output.print(text, json!({"run": id.to_string(), "tags": tags, "note": note}))
}
