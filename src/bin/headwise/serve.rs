//! `serve`.

use std::net::ToSocketAddrs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use headwise::server::{Access, Models, Server, ServerOptions};
use headwise::{Embedder, Generator, LoadOptions, Reranker};

use crate::embed::EMBEDDING_MODEL;
use crate::generate::CHAT_MODEL;
use crate::output::notice;
use crate::session::Session;

#[derive(Args)]
pub struct ServeArguments {
    /// The model for /v1/embeddings.
    #[arg(long, value_name = "NAME")]
    embedding_model: Option<PathBuf>,
    /// The model for /v1/rerank.
    #[arg(long, value_name = "NAME")]
    rerank_model: Option<PathBuf>,
    /// The model for /v1/translate.
    #[arg(long, value_name = "NAME")]
    translation_model: Option<PathBuf>,
    /// The address to listen on. Any but loopback needs --api-key or --no-api-key.
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 takes a free one.
    #[arg(long, default_value_t = 8000)]
    port: u16,
    /// The bearer token that requests must carry. Other users can read a flag, but not the variable.
    #[arg(long, env = "HEADWISE_API_KEY", hide_env_values = true, value_name = "KEY")]
    api_key: Option<String>,
    /// Answers whoever can reach the address.
    #[arg(long, conflicts_with = "api_key")]
    no_api_key: bool,
    /// Requests that may run or wait at once. Further ones get status 429.
    #[arg(long, default_value_t = ServerOptions::default().max_requests, value_name = "COUNT")]
    max_requests: usize,
    /// A larger body gets status 413.
    #[arg(long, default_value_t = ServerOptions::default().max_body_bytes, value_name = "BYTES")]
    max_body_bytes: usize,
}

pub fn serve(session: &Session, arguments: ServeArguments) -> Result<()> {
    let ServeArguments { embedding_model, rerank_model, translation_model, host, port, .. } = arguments;
    let mut options = ServerOptions::default();
    (options.max_requests, options.max_body_bytes) = (arguments.max_requests, arguments.max_body_bytes);
    options.access =
        arguments.api_key.map_or(if arguments.no_api_key { Access::Open } else { Access::Local }, Access::Key);
    let unknown_host = || format!("the host {host} has no address");
    let address =
        (host.as_str(), port).to_socket_addrs().with_context(unknown_host)?.next().with_context(unknown_host)?;
    let server = Server::bind(address, options)?;

    let mut names = [session.common.model.clone(), embedding_model, rerank_model, translation_model];
    if names.iter().all(Option::is_none) {
        names = [Some(CHAT_MODEL.into()), Some(EMBEDDING_MODEL.into()), None, None];
    }
    let [generator, embedder, reranker, translator] = names.each_ref().map(Option::as_deref);
    let loading = session.load_options()?;
    let mut models = Models::default();
    models.generator = load(generator, &loading, Generator::load_with)?;
    models.embedder = load(embedder, &loading, Embedder::load_with)?;
    models.reranker = load(reranker, &loading, Reranker::load_with)?;
    models.translator = load(translator, &loading, Generator::load_with)?;
    models.device = loading.device;

    server.stop_on_signals()?;
    notice(format_args!("listening on http://{}", server.address()));
    server.run(models);
    Ok(())
}

fn load<'a, T>(
    name: Option<&'a Path>,
    options: &LoadOptions,
    load_with: impl FnOnce(&'a Path, &LoadOptions) -> headwise::Result<T>,
) -> Result<Option<(String, T)>> {
    let Some(name) = name else { return Ok(None) };
    let model = load_with(name, options).with_context(|| format!("loading {}", name.display()))?;
    notice(format_args!("loaded {}", name.display()));
    Ok(Some((name.display().to_string(), model)))
}
