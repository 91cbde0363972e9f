"""A task whose documents hold conversations."""

from collections.abc import Iterator, Sequence

from lm_eval.config.loader import Source
from lm_eval.config.task import TaskConfig
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Chat, Doc, Message, Prompt
from lm_eval.data.conversations import TOOL, read_chat
from lm_eval.data.splits import take_rows
from lm_eval.prompts.assembly import PromptStyle, join_unless_spaced
from lm_eval.prompts.fields import DocField
from lm_eval.task.base import AnswerKey, Query, Question
from lm_eval.task.documents import Documents
from lm_eval.task.yaml_task import YamlTask

_KEY = "doc_to_messages"
_USES_TOOLS = "the conversation holds a tool call, and tool calls are not scored"


class ConversationTask(YamlTask):
    """The last user turn is the question, and the turns before it take the place of shots."""

    def __init__(self, config: TaskConfig, source: Source, documents: Documents) -> None:
        if config.num_fewshot:
            raise source.error(_KEY, "a conversation takes no shots, so leave num_fewshot at 0.")
        if config.doc_to_text is not None or config.output_type == "loglikelihood_rolling":
            raise source.error(_KEY, "it goes with neither doc_to_text nor loglikelihood_rolling.")
        [first] = take_rows(documents.evaluated, [0])
        self._messages = DocField(config.doc_to_messages, first, source, _KEY)
        if self._messages.is_template and "{" not in self._messages.spec:
            columns = ", ".join(map(repr, first))
            raise source.error(_KEY, f"there is no column {self._messages.spec!r}, only {columns}.")
        config = config.model_copy(update={"requires_chat": True})
        asking = config.model_copy(update={"doc_to_text": self._last_question})
        super().__init__(asking, source, documents)
        self.config = config

    def conversation(self, doc: Doc) -> Chat:
        value = self._messages(doc)
        try:
            return read_chat(value)
        except UsageError as error:
            raise self._messages.error(f"{error}.") from error

    def pose_copies(
        self, copies: Sequence[Doc], originals: Sequence[Doc], style: PromptStyle
    ) -> Iterator[Question]:
        questions = super().pose_copies(copies, originals, style)
        for doc, question in zip(copies, questions, strict=True):
            yield question._replace(unanswerable=_USES_TOOLS) if self._uses_tools(doc) else question

    def _uses_tools(self, doc: Doc) -> bool:
        return any(turn.role == TOOL for turn in self.conversation(doc))

    def _last_question(self, doc: Doc) -> str:
        chat = self.conversation(doc)
        return chat[_last_user_turn(chat)].content

    def _queries(
        self, doc: Doc, key: AnswerKey, contexts: list[Prompt], style: PromptStyle
    ) -> list[Query]:
        if self._uses_tools(doc):  # never asked, and a chat template might refuse its turns
            return super()._queries(doc, key, contexts, style)
        chat = self.conversation(doc)
        return super()._queries(doc, key, [self._within(chat, c) for c in contexts], style)

    def _within(self, chat: Chat, asked: Prompt) -> Chat:
        """`asked` is the question, between the task's system turn and opening words, if any."""
        assert not isinstance(asked, str)
        ours, theirs = _last_user_turn(asked), _last_user_turn(chat)
        system, history = asked[:ours], chat[:theirs]
        # Many chat templates take only one system turn.
        if system and history and history[0].role == "system":
            both = system[0].content, self.config.fewshot_delimiter, history[0].content
            system, history = (Message("system", join_unless_spaced(*both)),), history[1:]
        return (*system, *history, asked[ours], *(chat[theirs + 1 :] or asked[ours + 1 :]))


def _last_user_turn(chat: Chat) -> int:
    return max(i for i, turn in enumerate(chat) if turn.role == "user")
