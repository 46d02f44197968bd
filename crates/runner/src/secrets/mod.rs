//! The secrets that steps name. A value goes from the bot's environment to that job's, and nowhere else.

pub(crate) mod mask;

use loopbot_model::{Config, Loop};
use secrecy::{ExposeSecret, SecretString};

use crate::exec::environment::Env;
use crate::{Runner, Secrets};

/// Masking a shorter secret would garble ordinary text, and the gaps would give the secret away.
const SHORTEST: usize = 4;

impl Runner {
    pub fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    pub fn mask(&self, text: &str) -> String {
        self.secrets.mask(text)
    }

    /// Learns this loop's secrets, so that they are masked in all later output. Returns an error message for each that
    /// cannot be used.
    pub fn learn_secrets_of(&self, manifest: &Loop) -> Vec<String> {
        // A webhook's token that cannot be read is reported where it is needed.
        let token = manifest.webhook.as_ref().and_then(|hook| (self.read_token)(&hook.token_env).ok()?);
        self.secrets.learn(token.filter(|token| token.expose_secret().len() >= SHORTEST).as_slice());
        manifest.secrets().into_iter().filter_map(|name| self.secret(name).err()).collect()
    }

    /// Learns the config's addresses that are keys, so that they are masked in all later output.
    pub fn learn_addresses_of(&self, config: &Config) {
        config.secret_addresses().for_each(|url| self.secrets.learn(&[url.as_str().into()]));
    }

    fn secret(&self, name: &str) -> Result<SecretString, String> {
        let missing = || format!("the secret `{name}` is not set; give it to loopbot as `{name}` or `{name}_FILE`");
        let value = (self.read_secret)(name)?.ok_or_else(missing)?;
        if value.expose_secret().len() < SHORTEST || value.expose_secret().contains('\0') {
            return Err(format!("the secret `{name}` must be text of at least {SHORTEST} characters"));
        }
        self.secrets.learn(std::slice::from_ref(&value));
        Ok(value)
    }

    /// Reads the secrets afresh for each job, so that a file can be rotated. Call this before the job's output is
    /// captured.
    pub(crate) fn secret_env(&self, names: &[String]) -> Result<Env, String> {
        names.iter().map(|name| Ok((name.clone(), self.secret(name)?.expose_secret().into()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use loopbot_model::{CommandWork, Exit, OutputKind, Reach, StepWork};

    use crate::testing::{PASSWORD, World, command, step};

    fn asking(code: &str) -> StepWork {
        StepWork { secrets: vec!["PASSWORD".into()], ..step(code) }
    }

    #[tokio::test]
    async fn only_a_job_that_names_a_secret_gets_it_and_none_can_show_it() {
        let world = World::new();
        let code = r#"printf %s "$PASSWORD" >seen; echo "is $PASSWORD""#;
        for reach in [Reach::Local, Reach::Ssh("web1".into())] {
            assert_eq!(world.run(StepWork { reach, ..asking(code) }).await.tail, "is [secret]");
            assert_eq!(std::fs::read_to_string(world.file("seen")).unwrap(), PASSWORD);
        }
        assert_eq!(world.run(step("echo \"[$PASSWORD]\"; cat seen")).await.tail, "[]\n[secret]");
        assert_eq!(
            world.run(CommandWork { secrets: vec!["PASSWORD".into()], ..command(code) }).await.tail,
            "is [secret]"
        );
    }

    #[tokio::test]
    async fn colour_codes_within_a_value_do_not_hide_it() {
        let code = r#"printf %s "$PASSWORD" | sed "s/../&$(printf '\033')[0m/""#;
        assert_eq!(World::new().run(StepWork { keep_stdout: true, ..asking(code) }).await.stdout.unwrap(), "[secret]");
    }

    #[tokio::test]
    async fn an_artifact_has_the_true_bytes_or_its_step_fails() {
        let world = World::new();
        let keep = |code| StepWork { artifact: Some("dump".into()), ..asking(code) };
        assert!(world.run(keep(r#"echo "work$PASSWORD""#)).await.problem.unwrap().contains("holds a secret's value"));
        assert!(!world.folder.work().join("dump").exists());
        assert!(world.run(keep(r#"echo password=hunter2; echo "$PASSWORD" >&2"#)).await.passed());
        assert_eq!(std::fs::read_to_string(world.folder.work().join("dump")).unwrap(), "password=hunter2\n");
    }

    #[tokio::test]
    async fn a_password_that_is_not_known_is_kept_in_data_and_out_of_the_log() {
        let world = World::new();
        let code = "printf 'pg://app:hun'; sleep 0.1; printf 'ter2@db\\nDB_PASSWORD=swordfish'";
        let ran = world.run(StepWork { keep_stdout: true, ..step(code) }).await;
        assert_eq!(ran.stdout.unwrap(), "pg://app:hunter2@db\nDB_PASSWORD=swordfish");
        assert_eq!([ran.tail, world.last_log()], ["pg://app:[secret]@db\nDB_PASSWORD=[secret]"; 2]);
    }

    #[tokio::test]
    async fn one_that_is_not_set_is_named_and_nothing_runs() {
        let ran = World::new().run(StepWork { secrets: vec!["OTHER".into()], ..step("echo ran") }).await;
        assert!(matches!(&ran.exit, Exit::NotStarted(why) if why.contains("`OTHER_FILE`")), "{ran:?}");
    }

    #[tokio::test]
    async fn a_plan_with_a_value_or_a_tokens_shape_is_refused() {
        let world = World::new();
        for held in ["$PASSWORD".to_owned(), format!("ghp_{}", "a".repeat(36))] {
            let code =
                format!(r#"printf '{{"title": "T", "host": "a", "risk": "low", "commands": ["x %s"]}}' "{held}""#);
            let ran = world.run(StepWork { output: Some(OutputKind::Plan), ..asking(&code) }).await;
            assert!(ran.problem.unwrap().contains("holds a secret"), "{held}");
        }
    }
}
