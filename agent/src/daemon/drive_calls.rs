//! Answers the requests about one drive that people make from other machines of the lab: to read
//! its health, to change its labels, and to end its quarantine.
//!
//! The coordinator has checked the caller's role, but is not trusted with a drive's safety. So the
//! guard is told that each request is [remote](Origin::Remote), and applies its stricter rules.

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::health::Health;
use ssdrig_model::labels::LabelChange;
use ssdrig_model::text::Complaint;
use ssdrig_proto::v1::drive_call::Request;
use ssdrig_proto::v1::drive_reply::Answer;
use ssdrig_proto::{Malformed, v1};
use tonic::Status;

use crate::guard::{Origin, Released};
use crate::inventory::Inventory;

/// Carries out `call`. This blocks, for as long as a drive may take to answer a command.
pub(super) fn answer(inventory: &Inventory, call: v1::DriveCall) -> v1::DriveReply {
    let v1::DriveCall { id, who, request } = call;
    let result = match request {
        Some(Request::Health(request)) => read_health(inventory, &request.drive),
        Some(Request::Label(request)) => label(inventory, &who, request),
        Some(Request::Release(request)) => release(inventory, &who, &request.drive),
        None => Err(Malformed("request").into()),
    };
    let answer = result.unwrap_or_else(|status| {
        let message = status.message().to_owned();
        Answer::Error(v1::DriveCallError { code: status.code().into(), message })
    });
    v1::DriveReply { id, answer: Some(answer) }
}

fn read_health(inventory: &Inventory, name: &str) -> Result<Answer, Status> {
    let health = if find_offered(inventory, name)?.is_simulated() {
        Health::unknown("it is simulated")
    } else {
        let enrolments = inventory.enrolments().map_err(to_status)?;
        enrolments.health(name, Origin::Remote).map_err(to_status)?
    };
    Ok(Answer::Health(v1::ReadDriveHealthResponse { health: Some((&health).into()) }))
}

fn label(
    inventory: &Inventory,
    who: &str,
    request: v1::LabelDriveRequest,
) -> Result<Answer, Status> {
    let v1::LabelDriveRequest { drive: name, set, remove, .. } = request;
    let drive = find_offered(inventory, &name)?;
    if drive.is_simulated() {
        return Err(Status::invalid_argument(format!(
            "{} is simulated, and only an enrolled drive has labels; select it by its name or model",
            drive.address()
        )));
    }

    let change = LabelChange { set, remove };
    let enrolments = inventory.enrolments().map_err(to_status)?;
    let (old_labels, labels) =
        enrolments.label(&name, &change, Origin::Remote).map_err(to_status)?;
    tracing::info!(drive = name, who, %change, "labelled");
    Ok(Answer::Label(v1::LabelDriveResponse { labels, old_labels }))
}

fn release(inventory: &Inventory, who: &str, name: &str) -> Result<Answer, Status> {
    let mut released = None;
    if !find_offered(inventory, name)?.is_simulated() {
        let enrolments = inventory.enrolments().map_err(to_status)?;
        released = enrolments.release(name, Origin::Remote).map_err(to_status)?;
    }
    let mut response = v1::ReleaseDriveResponse::default();
    if let Some(Released { reason, was_holding }) = released {
        tracing::info!(drive = name, who, reason, "released");
        response = v1::ReleaseDriveResponse { was_quarantined: Some(reason), was_holding };
    }
    Ok(Answer::Release(response))
}

/// Returns the drive called `name`. The lab can ask only about the drives that are offered to it.
fn find_offered(inventory: &Inventory, name: &str) -> Result<Drive, Status> {
    let (drives, _) = inventory.drives();
    if let Some(drive) = drives.iter().find(|drive| drive.name == name) {
        return Ok(drive.clone());
    }
    let help = Complaint::unknown("drive", name, drives.iter().map(|drive| &*drive.name)).help;
    let cause = format!("{} offers no drive `{name}`", inventory.host);
    Err(Status::not_found(Complaint { cause, help }.to_string()))
}

fn to_status(halt: Halt) -> Status {
    match halt.outcome {
        Outcome::Refused => Status::failed_precondition(halt.reason),
        Outcome::BadPlan => Status::invalid_argument(halt.reason),
        _ => Status::internal(halt.reason),
    }
}
