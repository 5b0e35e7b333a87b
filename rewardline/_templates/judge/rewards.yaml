endpoints:
  main:
    # Any server with an OpenAI-compatible API, or Anthropic's.
    url: http://localhost:8000/v1
    model: my-judge
    # api_key_env: OPENAI_API_KEY  # the variable that holds the key, if the server needs one
    # price: {input: 2.5, output: 10}  # for a million tokens, so that a dry run shows the cost

# Two prompts for the same job. `rewardline calibrate` measures both against the labels in groups.jsonl,
# which are model-labelled. Delete the worse one before you train.
rubrics:
  default:
    components:
      plain:
        type: judge
        endpoints: [main]
        scale: [0, 10]
        prompt: |
          Question: {{ prompt }}
          Answer: {{ completion }}
          Rate the answer from 0 to 10. End with a line such as "Score: 5".
      with_reference:
        type: judge
        endpoints: [main]
        scale: [0, 10]
        prompt: |
          Question: {{ prompt }}
          Known answer: {{ reference }}
          Answer: {{ completion }}
          Rate from 0 to 10 how well the answer agrees with the known one. Ignore its length and style.
          End with a line such as "Score: 5".
