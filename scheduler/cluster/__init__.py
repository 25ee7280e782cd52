"""What is: the store of every object, with the devices, the network and the budgets that follow from them."""
