//! The service on a runtime of its own, so that all of it can vanish at once, as a process does.

use std::sync::{Arc, OnceLock, Weak};

use loopbot_chat::Chat;
use loopbot_service::{Error, Service, Setup};
use loopbot_store::{CommitHook, Store};
use secrecy::ExposeSecret;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

pub struct Bot {
    stop: CancellationToken,
    /// A test that fails takes its bot with it.
    history: DropGuard,
    /// Sent once the runtime is gone. `None` is a crash.
    ended: oneshot::Receiver<Option<Result<(), Error>>>,
    /// Weak, so that nothing of it outlives a crash.
    inside: Arc<OnceLock<(Handle, Weak<Service>)>>,
}

impl Bot {
    pub fn start(setup: Setup, chats: Vec<Arc<dyn Chat>>, hook: Option<CommitHook>) -> Self {
        let (stop, death, (end, ended)) = (CancellationToken::new(), CancellationToken::new(), oneshot::channel());
        let inside = Arc::new(OnceLock::new());
        let bot = Self { stop: stop.clone(), history: death.clone().drop_guard(), ended, inside: inside.clone() };
        let serve = async move {
            let server = setup.database.as_ref().map(ExposeSecret::expose_secret);
            let store = crate::scale::servers::open(server, &setup.store_file()).await?;
            let store = hook.into_iter().fold(store, Store::with_commit_hook);
            let service = Service::new(setup, store);
            inside.get_or_init(|| (Handle::current(), Arc::downgrade(&service)));
            service.serve(chats, stop).await
        };
        let live = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            let result = runtime.block_on(death.run_until_cancelled(serve));
            drop(runtime);
            drop(end.send(result));
        };
        // The real bot serves on its main thread, whose stack is this large.
        std::thread::Builder::new().name("bot".into()).stack_size(8 << 20).spawn(live).expect("a thread");
        bot
    }

    pub fn service(&self) -> Option<Arc<Service>> {
        self.inside.get()?.1.upgrade()
    }

    /// Has the service do something on its own runtime, where the jobs that it starts belong.
    pub async fn does<T: Send + 'static, F>(&self, act: impl FnOnce(Arc<Service>) -> F) -> T
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let ((runtime, _), service) = self.inside.get().zip(self.service()).expect("a bot that has started");
        runtime.spawn(act(service)).await.expect("no panic in the bot").expect("no error in the bot")
    }

    /// What SIGTERM does.
    pub fn ask_to_stop(&self) {
        self.stop.cancel();
    }

    /// What `serve` returns.
    pub async fn ended(self) -> Result<(), Error> {
        let ended = tokio::time::timeout(crate::fakes::PATIENCE, self.ended).await.expect("the bot ends");
        ended.expect("no panic in the bot").expect("no crash")
    }

    /// What SIGKILL does: the processes that it started live on.
    pub async fn crash(self) {
        drop(self.history);
        assert!(self.ended.await.expect("no panic in the bot").is_none(), "the bot had already ended");
    }
}
