//! The routes that change something at once. Each calls the same operation as the command line, so
//! it has the same checks and the same line in the audit log. Whatever may erase a drive goes
//! through [`confirm`](super::confirm) instead.

use axum::response::{IntoResponse, Redirect};
use ssdrig_model::annotations::AnnotationChange;
use ssdrig_proto::v1::ReleaseDriveRequest;

use super::controls::outage_digest;
use super::forms::{Action, Fields, local_path};
use super::handler::HttpResult;
use crate::error::Error;
use crate::service::run_blocking;

/// Makes a change, and then sends the browser back to the page that had the form.
async fn act(
    action: Action,
    change: impl FnOnce(&Action, &Fields) -> Result<(), Error> + Send + 'static,
) -> HttpResult {
    let back = Redirect::to(local_path(action.fields.get("back")));
    run_blocking(move || change(&action, &action.fields)).await?;
    Ok(back.into_response())
}

/// Whether a form asks for the opposite of what its route is named after.
fn is_undo(fields: &Fields) -> bool {
    !fields.get("undo").is_empty()
}

pub(super) async fn cancel(action: Action) -> HttpResult {
    act(action, |action, fields| {
        let id = fields.run()?;
        if action.submitter.cancel(id)? {
            return Ok(());
        }
        Err(Error::FailedPrecondition(format!("Run {id} had already ended.")))
    })
    .await
}

pub(super) async fn set_priority(action: Action) -> HttpResult {
    act(action, |action, fields| {
        let priority = fields.number("priority")?;
        let priority = priority.ok_or_else(|| Error::Invalid("Give a priority.".into()))?;
        action.submitter.set_priority(fields.run()?, priority)
    })
    .await
}

pub(super) async fn tag(action: Action) -> HttpResult {
    act(action, |action, fields| {
        let sets_note = !fields.get("sets_note").is_empty();
        let change = AnnotationChange {
            set: fields.tags("tag")?,
            remove: fields.lines("remove").map(str::to_owned).collect(),
            note: if sets_note { Some(fields.get("note").replace("\r\n", "\n")) } else { None },
        };
        action.submitter.annotate(fields.run()?, change).map(drop)
    })
    .await
}

pub(super) async fn pin_baseline(action: Action) -> HttpResult {
    act(action, |action, fields| {
        let operator = action.operator()?;
        if is_undo(fields) {
            return operator.unpin_baseline(fields.get("baseline"));
        }
        operator.pin_baseline(fields.get("baseline"), fields.run()?)
    })
    .await
}

pub(super) async fn drain(action: Action) -> HttpResult {
    act(action, |action, fields| {
        action.operator()?.set_host_drained(fields.get("host").into(), !is_undo(fields)).map(drop)
    })
    .await
}

pub(super) async fn reserve(action: Action) -> HttpResult {
    act(action, |action, fields| {
        let [host, drive] = ["host", "drive"].map(|name| fields.get(name).to_owned());
        action.operator()?.set_drive_reserved(host, drive, !is_undo(fields))
    })
    .await
}

pub(super) async fn release(action: Action) -> HttpResult {
    let operator = action.operator()?;
    let [host, drive] = ["host", "drive"].map(|name| action.fields.get(name).to_owned());
    let visitor = action.visitor.clone();
    let name = host.clone();
    let status = run_blocking(move || visitor.host(&*visitor.fleet()?, &name)).await?;
    // A page that showed a hold must not end a quarantine that has come since.
    if let Some(now) = status.drives.iter().find(|it| it.name == drive)
        && outage_digest(now) != action.fields.get("seen")
    {
        let message = format!(
            "{host}/{drive} has changed since that page was drawn, so it was not released. Look \
             at it again."
        );
        return Err(Error::FailedPrecondition(message).into());
    }

    // The task goes on if the browser leaves, so that the audit log says what came of the request.
    let request = ReleaseDriveRequest { host, drive };
    let task = tokio::spawn(async move { operator.release_drive(request).await });
    task.await.map_err(|error| Error::Internal(error.to_string()))??;
    Ok(Redirect::to(local_path(action.fields.get("back"))).into_response())
}

pub(super) async fn pause_campaign(action: Action) -> HttpResult {
    act(action, |action, fields| {
        action.operator()?.set_campaign_paused(fields.get("campaign").into(), !is_undo(fields))
    })
    .await
}
