rewardline:
  resources_servers:
    rewardline:
      entrypoint: app.py
      domain: other
      gateway: http://127.0.0.1:8080
      options: {rubric: default}
rewardline_agent:
  responses_api_agents:
    simple_agent:
      entrypoint: app.py
      resources_server: {type: resources_servers, name: rewardline}
      model_server: {type: responses_api_models, name: policy_model}
rewardline_environment_server:
  environment_servers:
    legacy_agent:
      entrypoint: app.py
      agent_server: {type: responses_api_agents, name: rewardline_agent}
