"""The routes that other clients expect: OpenAI's embeddings, and reranking as in TEI."""

import numpy as np
import openai
import pytest

from lit_bert import load
from lit_bert.tasks import Rerank
from tests.serve.servers import HeldModel, ask, assert_same, reply_to, serving
from tests.tasks.embedders import PROMPTS, assert_close, vectors, write_old_form
from tests.tasks.test_hub_rerankers import LONG, published

TEXTS = ["a", "NBA nba 东京 é", "x y z . " * 9]


def client_of(server, key):
    direct = openai.DefaultHttpxClient(trust_env=False)  # No proxy may come between.
    return openai.OpenAI(
        base_url=f"{server.url}/v1", api_key=key, max_retries=0, http_client=direct
    )


def test_the_openai_client(tmp_path, monkeypatch):
    folder = write_old_form(tmp_path, ["mean"], prompts=PROMPTS)
    task = load(folder)
    monkeypatch.setenv("LIT_BERT_API_KEY", "test-key")
    with serving(folder) as server, client_of(server, "test-key") as client:

        def embed(texts, **options):
            return client.embeddings.create(model="any", input=texts, **options)

        def found(texts, **options):
            return [each.embedding for each in embed(texts, **options).data]

        assert_close(found(TEXTS), vectors(task, TEXTS))  # By default it asks for base64.
        assert_close(found(TEXTS, encoding_format="float"), vectors(task, TEXTS))
        assert_close(found(TEXTS[1]), vectors(task, TEXTS[1:2]))
        assert_close(found(TEXTS, dimensions=3), vectors(task, TEXTS, dimensions=3))
        prompted = found(TEXTS, extra_body={"prompt": "query"})
        assert_close(prompted, vectors(task, TEXTS, prompt="query"))
        response = embed(["a b", TEXTS[2]])
        assert [each.index for each in response.data] == [0, 1]
        assert response.usage.prompt_tokens == response.usage.total_tokens == 4 + 16

        for texts, options, cause in [
            ([[1, 2]], {}, "not token ids"),
            ("", {}, "input 0 has no text"),
            ([], {}, "at least 1 item"),
            ("a", {"dimensions": 9}, "a vector has 8"),
        ]:
            with pytest.raises(openai.UnprocessableEntityError) as caught:
                embed(texts, **options)
            assert cause in caught.value.body["message"]
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").embeddings.create(model="any", input="a")

        assert ask(server, {"inputs": ["a"]}).status == 401
        assert ask(server, {"inputs": ["a"]}, Authorization="Bearer é").status == 401
        answer = ask(server, {"inputs": ["a"]}, Authorization="Bearer test-key").json
        assert_same(answer["predictions"], task.predict(["a"]))
        assert ask(server, None, "/health").status == 200
        paths = ask(server, None, "/openapi.json").json["paths"]
        assert paths.keys() == {"/predict", "/v1/embeddings", "/health", "/metrics"}
        assert paths["/predict"]["post"]["security"]


def test_rerank(tmp_path):
    folder, query, texts = published(tmp_path), "a b", ["b", LONG, "c a", ""]
    request = {"query": query, "texts": texts}

    def ranks(**options):
        records = Rerank(pretrained=folder, **options).predict([(query, x) for x in texts])
        scores = [record["score"] for record in records]
        return [{"index": i, "score": scores[i]} for i in np.argsort(scores)[::-1].tolist()]

    with serving(folder) as server:
        with HeldModel(server) as model:
            options = [{}, {"raw_scores": True}, {"return_text": True, "truncate": True}]
            connections = [model.queue(request | each, "/rerank") for each in options]
        plain, raw, with_text = map(reply_to, connections)
        assert_same(plain.json, ranks())
        assert_same(raw.json, ranks(activation="identity"))
        assert_same(with_text.json, [{**x, "text": texts[x["index"]]} for x in ranks()])

        for change, status, cause in [
            ({"truncate": False}, 413, "truncate is false"),
            ({"truncation_direction": "Left"}, 422, "truncates on the right"),
            ({"texts": []}, 422, "texts: List should have at least 1 item"),
            ({"query": "a" * 200_000}, 413, "--max_characters"),  # It counts once for each text.
        ]:
            reply = ask(server, request | change, "/rerank")
            assert (reply.status, reply.json["error_type"]) == (status, "validation")
            assert cause in reply.json["error"]

        server.gate.task.head.register_forward_hook(lambda *given: given[-1] * float("nan"))
        reply = ask(server, request, "/rerank")
        assert (reply.status, reply.json["error"]) == (500, "the model's outputs are not finite")
