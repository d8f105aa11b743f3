//! Pulling with a registry's login, which goes to dockerd for this one pull and is stored nowhere.

use bollard::auth::DockerCredentials;
use tenure_lease::settings::{Login, Secret};
use tenure_lease::{PlacementId, Secrets};

use super::DockerRuntime;
use super::blueprint::Blueprint;
use crate::runtime::RuntimeError::{self, Refused};
use crate::runtime::environment::read_text;

impl DockerRuntime {
    pub(super) async fn pull(&self, placement: PlacementId, blueprint: &Blueprint) -> Result<(), RuntimeError> {
        let containers = self.containers().await?;
        let Some(login) = blueprint.login.clone() else { return containers.pull(blueprint, None).await };
        let username = login.username.clone();
        let password = self.password_files.run(placement, "reading the password_file", move || password(login)).await?;
        let credentials = DockerCredentials {
            username: Some(username.expose().to_owned()),
            password: Some(password.expose().to_owned()),
            ..DockerCredentials::default()
        };
        containers.pull(blueprint, Some(credentials)).await.map_err(|error| match error {
            // A registry may say what it likes.
            Refused(cause) => Refused(Secrets::of([&username, &password]).hide(&cause)),
            error => error,
        })
    }
}

fn password(login: Login) -> Result<Secret, RuntimeError> {
    let Some(path) = login.password_file else { return Ok(login.password.unwrap_or_default()) };
    match read_text("password_file", &path)?.trim_start_matches('\u{feff}').trim() {
        "" => Err(Refused(format!("password_file {path} is empty"))),
        password => Ok(password.into()),
    }
}
