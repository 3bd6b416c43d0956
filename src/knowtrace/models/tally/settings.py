"""`tally`'s hyperparameters."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from knowtrace.models.base import Rate, Schedule


class TallySettings(Schedule):
    embedding: PositiveInt = 64
    hidden: PositiveInt = 64
    networks: PositiveInt = 1  # the ensemble size; their logits are averaged
    dropout: Rate = 0.05
    question_dropout: Rate = 0.1  # the rate at which a common question's whole vector is dropped
    rare_question_answers: NonNegativeInt = 50  # with this many training answers, a vector is kept half as often
    common_question_gain: NonNegativeFloat = 5.0  # scales up a common question's vector, so that it learns faster
    correct_for_ability: bool = True  # adjust a question's difficulty for the ability of those who answered it
    patterns: bool = True  # the pattern features
    times: bool = True  # the time features, where the data has times or durations
    standardise: bool = True  # give each feature a mean of 0 and a variance of 1
    head_features: bool = True  # the networks' last layers read the features directly
    trees: NonNegativeInt = 100
    tree_rate: PositiveFloat = 0.12
    tree_share: float = Field(default=0.3, ge=0, le=1)  # the trees' weight in the logit, unless `fit_blend` replaces it
    fit_blend: bool = True  # fit the weights of the networks and of the trees on the validation students
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.1
    decoupled_decay: bool = True
    average_epochs: NonNegativeFloat = 1.0
    batch_answers: PositiveInt = 1024
    patience: PositiveInt = 2

    search = {"learning_rate": (5e-4, 5e-3), "dropout": [0.0, 0.05, 0.2], "question_dropout": [0.1, 0.3, 0.6]}
    # With these values, the arithmetic of prediction is that of version 1.
    values_before_added = {
        "rare_question_answers": 0,
        "common_question_gain": 0.0,
        **dict.fromkeys(("patterns", "times", "standardise", "head_features"), False),
    }
