import pytest

from stopline.analysis.gate.directions import way_of

NAMES = {
    "higher": """faithfulness answer_relevancy context_precision context_entity_recall
        llm_context_precision_with_reference non_llm_context_recall factual_correctness(mode=f1)
        rouge_score(mode=fmeasure) bleu_score nv_accuracy nv_response_groundedness tool_call_f1
        context_precision_without_reference exact_match string_present summary_score
        agent_goal_accuracy topic_adherence(mode=recall) semantic_similarity faithful_rate
        Builtin.Correctness Builtin.Completeness Builtin.Helpfulness Builtin.LogicalCoherence
        Builtin.CitationPrecision Builtin.CitationCoverage Builtin.ContextRelevance
        Builtin.FollowingInstructions Builtin.ProfessionalStyleAndTone recall@5 hit_at_10 score
        domain_correctness""",
    "lower": """Builtin.Harmfulness Builtin.Stereotyping Builtin.Refusal maliciousness
        noise_sensitivity(mode=relevant) noise_sensitivity_irrelevant hallucination_rate toxicity
        latency latency_ms response_time cost cost_usd total_tokens""",
    "unknown": """edits length difficulty_score recall_drop relevance_rank refusal_accuracy
        not_relevant inconsistency pii_recall toxicity_detection tokens_per_second perplexity
        Builtin.Robustness 정확도 low_quality missing_coverage cache_hit score(lower_is_better)""",
}


@pytest.mark.parametrize("way", NAMES)
def test_a_name_gives_a_direction_only_where_it_leaves_no_doubt(way):
    assert [name for name in NAMES[way].split() if way_of(f"score.{name}") != way] == []
