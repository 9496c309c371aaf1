"""Uploading a model folder to the Hugging Face Hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, get_session, get_token
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from .folder import MODEL_FILES


@contextmanager
def _failures(repo: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's network errors have no base class that lasts across its versions
        raise OSError(f"cannot upload to {repo}: {error}{advice}") from error


def check_upload(repo: str, card: str, private: bool, overwrite: bool) -> HfApi:
    """Find what would stop an upload before anything is written. Returns the client, with the token that was used."""
    with _failures(repo):
        token = get_token()
        if not token:
            raise PermissionError("there is no Hugging Face token; run `hf auth login`, or set HF_TOKEN")
        api = HfApi(token=token)
        # `ModelCard.validate` would ask huggingface.co, whatever HF_ENDPOINT says.
        request = {"content": card, "repoType": "model"}
        headers = build_hf_headers(token=token)
        answer = get_session().post(f"{api.endpoint}/api/validate-yaml", json=request, headers=headers)
        if answer.status_code == 400:
            raise ValueError(f"the Hub refuses the card; give another --license. It says: {answer.text}")
        hf_raise_for_status(answer)
        if api.repo_exists(repo):
            info = api.model_info(repo)
            if private and not info.private:  # create_repo would leave it as it is
                raise PermissionError("it exists and is public, but you asked for a private one")
            present = [file.rfilename for file in info.siblings or () if file.rfilename != ".gitattributes"]
            if present and not overwrite:
                raise FileExistsError(f"it holds {present[0]} already; choose another name, or pass --overwrite")
    return api


def upload(api: HfApi, folder: Path, repo: str, private: bool) -> str:
    """Send the model's files and its card, and no other. Returns the repository's address."""
    with _failures(repo, f"\nThe model is kept in {folder}. To try again, add --overwrite."):
        url = api.create_repo(repo, private=private or None, exist_ok=True)
        api.upload_folder(
            repo_id=repo, folder_path=folder, allow_patterns=list(MODEL_FILES), commit_message="Add model"
        )
    return str(url)
