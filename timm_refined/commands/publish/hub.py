"""Uploading a model folder to the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, get_session, get_token
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from ...tools.save.folder import CARD, CONFIG, MODEL_FILES


@contextmanager
def _failures(repo: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's network errors have no base class that lasts across its versions
        raise OSError(f"cannot upload to {repo}: {error}{advice}") from error


def log_in(repo: str) -> HfApi:
    with _failures(repo):
        token = get_token()
        if not token:
            raise PermissionError("there is no Hugging Face token; run `hf auth login`, or set HF_TOKEN")
    return HfApi(token=token)


def check_repo(api: HfApi, repo: str, private: bool, overwrite: bool, earlier: Path) -> None:
    """Refuse a repository that may not be written to, and download any card and config that it has into `earlier`."""
    with _failures(repo):
        if not api.repo_exists(repo):
            return
        info = api.model_info(repo)
        if private and not info.private:  # create_repo would leave it as it is
            raise PermissionError("it exists and is public, but you asked for a private one")
        present = [file.rfilename for file in info.siblings or () if file.rfilename != ".gitattributes"]
        if present and not overwrite:
            raise FileExistsError(f"it holds {present[0]} already; choose another name, or pass --overwrite")
        for name in {CARD, CONFIG}.intersection(present):
            api.hf_hub_download(repo, name, local_dir=earlier)


def check_card(api: HfApi, repo: str, card: str) -> None:
    with _failures(repo):
        # `ModelCard.validate` would ask huggingface.co, whatever HF_ENDPOINT says.
        request = {"content": card, "repoType": "model"}
        headers = build_hf_headers(token=api.token)
        answer = get_session().post(f"{api.endpoint}/api/validate-yaml", json=request, headers=headers)
        if answer.status_code == 400:
            raise ValueError(f"the Hub refuses the card; give another --license. It says: {answer.text}")
        hf_raise_for_status(answer)


def upload(api: HfApi, folder: Path, repo: str, private: bool) -> str:
    """Send the model's files and its card, and no other. Returns the repository's address."""
    with _failures(repo, f"\nThe model is kept in {folder}. To try again, add --overwrite."):
        url = api.create_repo(repo, private=private or None, exist_ok=True)
        api.upload_folder(
            repo_id=repo, folder_path=folder, allow_patterns=list(MODEL_FILES), commit_message="Add model"
        )
    return str(url)
