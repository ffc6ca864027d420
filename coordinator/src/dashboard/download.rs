//! Serves a run's report in any format, at `/runs/ID/FORMAT`. The report is streamed while it is
//! being generated, because it may be far larger than the run's data in memory.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use axum::Extension;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::http::header;
use axum::response::IntoResponse;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_report::Format;
use ssdrig_report::lineup::{DriveSelector, Wishes, assign_looks};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use super::handler::{HttpResult, SignedIn};
use super::report_threads::ReportThread;
use super::run::{find_run_id, load_run};
use crate::error::Error;
use crate::service::Timelines;

const CHUNK_BYTES: usize = 256 << 10;

/// The channel to the response's body has one slot for a chunk, and one that is kept for an error.
const BODY_CHANNEL_SLOTS: usize = 2;

/// A download is abandoned if its client takes nothing for this long, because other requests may be
/// waiting for its thread.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) async fn report(
    Extension(viewer): SignedIn,
    Path((id, format_name)): Path<(String, String)>,
) -> HttpResult {
    let id = find_run_id(&viewer, &id).await?;
    let Some(format) = Format::from_name(&format_name) else {
        return Err(Error::NotFound("There is no such format.".into()).into());
    };
    let timelines = if format.draws_timelines() { Timelines::Keep } else { Timelines::Discard };
    let thread = ReportThread::reserve(&viewer, &[id], format).await?;

    // An error in the body tells the client that its download is incomplete. The error's slot is
    // reserved now, so that the error can be sent even to a client that has stopped reading.
    let (chunk_sender, chunks) = mpsc::channel(BODY_CHANNEL_SLOTS);
    let error_slot = chunk_sender.clone().reserve_owned().await.map_err(|_| Error::Stopping)?;

    let (loaded_sender, loaded) = oneshot::channel();
    let job = thread.spawn(move || {
        let mut run = load_run(&viewer, id, timelines)?;
        if format == Format::Html {
            assign_looks([&mut run], &[DriveSelector::of_run(id)], &Wishes::default())?;
        }
        let _ = loaded_sender.send(());
        if let Err(error) = write_report(&run, format, BodyWriter(chunk_sender)) {
            error_slot.send(Err(error));
        }
        Ok(())
    });

    // The response waits until the run is loaded. If the run cannot be loaded, the client then gets
    // an error page, and not an empty download.
    if loaded.await.is_err() {
        job.await?;
    }
    let body = Body::from_stream(ReceiverStream::new(chunks));
    Ok(([(header::CONTENT_TYPE, content_type(format))], body).into_response())
}

fn content_type(format: Format) -> &'static str {
    if format == Format::Html { "text/html; charset=utf-8" } else { "text/plain; charset=utf-8" }
}

fn write_report(run: &Run, format: Format, body: BodyWriter) -> io::Result<()> {
    let mut buffered = BufWriter::with_capacity(CHUNK_BYTES, body);
    let result =
        format.write(&Results::from_run(run), None, &mut buffered).and_then(|()| buffered.flush());
    // After a failure, dropping a `BufWriter` would try to send its buffer again, and wait for the
    // timeout a second time. `into_parts` discards the buffer instead.
    drop(buffered.into_parts());
    result
}

/// Lets blocking code write the body of a response. Each write waits until the client has taken the
/// previous chunk.
struct BodyWriter(mpsc::Sender<io::Result<Bytes>>);

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        let send = self.0.send_timeout(Ok(Bytes::copy_from_slice(chunk)), SEND_TIMEOUT);
        Handle::current().block_on(send).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
