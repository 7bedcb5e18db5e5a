//! The thread that runs a model's loop, which requests from all other threads join between steps.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use super::Request;
use super::engine::Engine;
use crate::error::{Result, error};
use crate::transformer::Transformer;

pub struct Worker {
    requests: Option<mpsc::Sender<Vec<Request>>>,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    pub fn start(model: Arc<Transformer>) -> Result<Self> {
        let (sender, receiver) = mpsc::channel();
        let thread = std::thread::Builder::new().name("headwise-decoding".into());
        let thread = thread.spawn(move || serve(Engine::new(model), &receiver));
        let thread = thread.map_err(|cause| error!(Gpu, "the decoding thread could not start: {cause}"))?;
        Ok(Self { requests: Some(sender), thread: Some(thread) })
    }

    /// Requests that are sent together are admitted together, so a call's batches do not depend on timing.
    pub fn send(&self, requests: Vec<Request>) {
        // If the thread is gone the requests are dropped, and their listeners' channels close.
        let _ = self.requests.as_ref().map(|sender| sender.send(requests));
    }
}

fn serve(mut engine: Engine, requests: &mpsc::Receiver<Vec<Request>>) {
    while let Ok(first) = requests.recv() {
        first.into_iter().for_each(|request| engine.add(request));
        while !engine.is_idle() {
            requests.try_iter().flatten().for_each(|request| engine.add(request));
            engine.turn();
        }
    }
}

impl Drop for Worker {
    /// Waits, so that the GPU's memory is free and the driver is not in use as the process ends.
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
